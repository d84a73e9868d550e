"""What all formats share: a source is a table and some stores, each with a reader."""
