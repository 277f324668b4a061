"""Tasks on simulators, each with a classical baseline. `envs/applications.py` names them."""
