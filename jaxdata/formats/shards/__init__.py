"""What all formats of sharded files share: finding, staging and scanning them."""
