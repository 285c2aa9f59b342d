"""What has been learned of each kind of step."""
