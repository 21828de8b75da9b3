"""Reading and writing datasets in the nuScenes layout, and augmenting what they hold."""
