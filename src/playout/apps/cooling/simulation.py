"""EnergyPlus runs its own loop and calls back. In a thread, it can be stepped instead."""

import json
import tempfile
import threading
from collections.abc import Generator, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pyenergyplus.api import EnergyPlusAPI

from playout.errors import PlayoutError

API = EnergyPlusAPI()


def simulated(
    building: dict[str, Any],
    weather: str,
    sensors: Sequence[tuple[str, str]],
    schedules: Sequence[str],
) -> Generator[list[float], Sequence[float], None]:
    """Yields the sensors' readings after each time step, and is sent the schedules' next values."""
    state, exchange = API.state_manager.new_state(), API.exchange
    arrived, released = SimpleQueue[bool](), SimpleQueue[bool]()

    def pause(_: Any) -> None:
        if not (exchange.warmup_flag(state) or closing.is_set()):
            arrived.put(True)
            released.get()

    def run(folder: Path) -> None:
        (file := folder / "building.epJSON").write_text(json.dumps(building))
        API.runtime.run_energyplus(state, ["-w", weather, "-d", str(folder), str(file)])
        arrived.put(False)

    closing = threading.Event()
    API.runtime.set_console_output_status(state, False)
    API.runtime.callback_end_zone_timestep_after_zone_reporting(state, pause)
    for sensor in sensors:
        exchange.request_variable(state, *sensor)
    with tempfile.TemporaryDirectory() as scratch:
        thread = threading.Thread(target=run, args=[Path(scratch)], daemon=True)
        thread.start()
        try:
            running = arrived.get()
            reading = [exchange.get_variable_handle(state, *x) for x in sensors if running]
            setting = [
                exchange.get_actuator_handle(state, "Schedule:Constant", "Schedule Value", name)
                for name in schedules
                if running
            ]
            while running:
                values = yield [exchange.get_variable_value(state, x) for x in reading]
                for handle, value in zip(setting, values, strict=True):
                    exchange.set_actuator_value(state, handle, float(value))
                released.put(True)
                running = arrived.get()
            raise PlayoutError(f"EnergyPlus ended:\n{Path(scratch, 'eplusout.err').read_text()}")
        finally:
            closing.set()
            API.runtime.stop_simulation(state)
            released.put(True)
            thread.join()
            API.state_manager.delete_state(state)
