"""Occupancy labels and surface points from a drive's LiDAR scans."""
