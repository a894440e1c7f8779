"""The read model as sentences, which every format shares."""
