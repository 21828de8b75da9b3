"""What each camera should see: the ground truth for generating images."""
