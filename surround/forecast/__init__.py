"""ImplicitO: occupancy and flow at any place and time ahead, and what that means for a plan."""
