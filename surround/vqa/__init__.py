"""DriveLM: graphs of questions about a frame, an agent that answers them, and their scores."""

from typing import Literal, get_args

Stage = Literal["perception", "prediction", "planning", "behavior", "motion"]
STAGES: tuple[Stage, ...] = get_args(Stage)
