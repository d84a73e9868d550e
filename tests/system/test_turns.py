import threading

import pytest

from jaxdata.system import turns


def test_a_turn_is_free_only_while_it_is_given_up_and_ends_with_an_error():
    turn, held = threading.Lock(), []
    with pytest.raises(KeyError), turns.taken(turn):
        held.append(turn.locked())
        with turns.given_up(), turns.given_up():
            held.append(turn.locked())
        held.append(turn.locked())
        with turns.given_up():
            raise KeyError
    assert held == [True, False, True] and not turn.locked()
