"""What `surround bench` times. Each module gives `rows(bench)`."""
