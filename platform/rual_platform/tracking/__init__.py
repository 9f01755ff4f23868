"""Run tracking in MLflow. Only the driver process uses this package."""
