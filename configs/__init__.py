"""The shipped configs. Commands take their names, without `.py`, from anywhere."""
