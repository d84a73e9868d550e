"""Keeps passwords and signatures out of all that jaxdata shows or stores."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

# Azure's container@account is no secret, so only web addresses lose a user who has no password.
_USER = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]*@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?(?:[^\s'\"]*[^\s'\":,.)\]])?")
_SIGNED = re.compile(
    rb"(?i)://(?:[^/\s:@\"]*:[^/\s\"]*@|[^\s?\"]*\?[^\s\"]*(?:sig|token|key|cred|secret|auth|pass))"
)
_SIGNING = re.compile(
    r"(?i)(x-(amz|goog)-[\w-]+|[\w-]*(sig(nature)?|token|expires?|policy|accessid|keyid|pair-id)"
    r"|s[etprv]|sk\w+)="
)
_HARMLESS_OPTIONS = ("anon", "endpoint_url", "profile", "project", "requester_pays", "region_name")


def without_secrets(value: Any) -> Any:
    """A copy of a text or a config without users and queries in addresses, or credentials."""
    if isinstance(value, str):
        return _QUERY.sub(r"\1", _USER.sub("", value)) if "://" in value else value
    if type(value) in (list, tuple):
        return type(value)(map(without_secrets, value))
    if isinstance(value, Mapping):
        return {
            key: without_secrets(_harmless(inner) if key == "storage_options" else inner)
            for key, inner in value.items()
        }
    return value


def without_signature(query: str) -> str:
    """A query without the parameters that change as its signature is renewed."""
    return "&".join(part for part in query.split("&") if not _SIGNING.match(part))


def holds_signature(text: bytes) -> bool:
    """Whether a user's text has an address with a password, or with a query that looks signed."""
    return bool(_SIGNED.search(text))


def _harmless(options: Any) -> Any:
    return options and {
        key: _harmless(value) if key == "client_kwargs" else value
        for key, value in options.items()
        if key in (*_HARMLESS_OPTIONS, "client_kwargs") or (key, value) == ("token", "anon")
    }
