"""A data hall in EnergyPlus's epJSON: an air-side economiser, a variable fan and a DX coil."""

import datetime
from typing import Any

PEAK_WATTS, FLOW, CAPACITY = 200e3, 25.0, 450e3  # of the computers; m3/s of air; watts of cooling
LENGTH, WIDTH, HEIGHT = 25, 16, 4
STEPS_AN_HOUR = 4
# The coefficients measured on a rooftop unit, from the US DOE's reference medium office.
CURVES = {
    "capacity": (0.52357, 0.03478, 0, -0.001915, -0.00010838, 0),
    "input": (0.9847, -0.04285, 0.0013562, 0.009934, 0.0006398, -0.001169),
}
CORNERS = {  # of each face, anticlockwise from outside, as the bits of x, y and z
    "Floor": [(6, 4, 0, 2)],
    "Roof": [(3, 1, 5, 7)],
    "Wall": [(1, 0, 4, 5), (5, 4, 6, 7), (7, 6, 2, 3), (3, 2, 0, 1)],
}


def described(first: datetime.date, days: int) -> dict[str, Any]:
    """The schedules `load`, `supply` and `hall` are the ones to drive."""
    last = first + datetime.timedelta(days)
    period = dict(begin_month=first.month, begin_day_of_month=first.day)
    period |= dict(end_month=last.month, end_day_of_month=last.day)
    schedules = dict(load=0.7, supply=16, hall=25, cooling_only=2)
    return {
        "Building": {"site": dict(maximum_number_of_warmup_days=2)},
        "Timestep": {"step": dict(number_of_timesteps_per_hour=STEPS_AN_HOUR)},
        "ConvergenceLimits": {"limits": dict(minimum_system_timestep=60 // STEPS_AN_HOUR)},
        "RunPeriod": {"episode": period},
        "Schedule:Constant": {name: dict(hourly_value=x) for name, x in schedules.items()},
        **_hall(),
        **_delivery(),
        **_plant(),
    }


def _hall() -> dict[str, Any]:
    def face(kind: str, corners: tuple[int, ...]) -> dict[str, Any]:
        vertices = [
            dict(
                vertex_x_coordinate=LENGTH * (bits >> 2),
                vertex_y_coordinate=WIDTH * (bits >> 1 & 1),
                vertex_z_coordinate=HEIGHT * (bits & 1),
            )
            for bits in corners
        ]
        return dict(
            surface_type=kind, construction_name="shell", zone_name="hall", vertices=vertices,
            outside_boundary_condition="Adiabatic" if kind == "Floor" else "Outdoors",
        )  # fmt: skip

    concrete = dict(thickness=0.15, conductivity=1.7, density=2240, specific_heat=840)
    return {
        "GlobalGeometryRules": {"rules": dict(
            starting_vertex_position="UpperLeftCorner", vertex_entry_direction="Counterclockwise",
            coordinate_system="World",
        )},
        "Material": {"concrete": dict(roughness="MediumRough", **concrete)},
        "Material:NoMass": {"insulation": dict(roughness="MediumRough", thermal_resistance=2)},
        "Construction": {"shell": dict(outside_layer="insulation", layer_2="concrete")},
        "Zone": {"hall": {}},
        "BuildingSurface:Detailed": {
            f"{kind} {i}": face(kind, x) for kind in CORNERS for i, x in enumerate(CORNERS[kind])
        },
        "ElectricEquipment": {"computers": dict(
            zone_or_zonelist_or_space_or_spacelist_name="hall", schedule_name="load",
            design_level=PEAK_WATTS,
        )},
    }  # fmt: skip


def _delivery() -> dict[str, Any]:
    """A thermostat opens the hall's damper as far as holds its setpoint."""
    terminal = "AirTerminal:SingleDuct:VAV:NoReheat"
    return {
        "ThermostatSetpoint:SingleCooling": {
            "set": dict(setpoint_temperature_schedule_name="hall")
        },
        "ZoneControl:Thermostat": {"thermostat": dict(
            zone_or_zonelist_name="hall", control_type_schedule_name="cooling_only",
            control_1_object_type="ThermostatSetpoint:SingleCooling", control_1_name="set",
        )},
        terminal: {"damper": dict(
            **_between("duct", "vent"), maximum_air_flow_rate=FLOW,
            zone_minimum_air_flow_input_method="Constant", constant_minimum_air_flow_fraction=0.2,
        )},
        "ZoneHVAC:AirDistributionUnit": {"unit": dict(
            air_distribution_unit_outlet_node_name="vent", air_terminal_object_type=terminal,
            air_terminal_name="damper",
        )},
        "ZoneHVAC:EquipmentList": {"units": dict(equipment=[dict(
            zone_equipment_object_type="ZoneHVAC:AirDistributionUnit", zone_equipment_name="unit",
            zone_equipment_cooling_sequence=1, zone_equipment_heating_or_no_load_sequence=1,
        )])},
        "ZoneHVAC:EquipmentConnections": {"connections": dict(
            zone_name="hall", zone_conditioning_equipment_list_name="units",
            zone_air_inlet_node_or_nodelist_name="vent", zone_air_node_name="air",
            zone_return_air_node_or_nodelist_name="grille",
        )},
        "AirLoopHVAC:ZoneSplitter": {
            "splitter": dict(inlet_node_name="trunk", nodes=[dict(outlet_node_name="duct")])
        },
        "AirLoopHVAC:ZoneMixer": {
            "merger": dict(outlet_node_name="plenum", nodes=[dict(inlet_node_name="grille")])
        },
        "AirLoopHVAC:SupplyPath": {"in": dict(
            supply_air_path_inlet_node_name="trunk",
            components=[_component("AirLoopHVAC:ZoneSplitter", "splitter")],
        )},
        "AirLoopHVAC:ReturnPath": {"out": dict(
            return_air_path_outlet_node_name="plenum",
            components=[_component("AirLoopHVAC:ZoneMixer", "merger")],
        )},
    }  # fmt: skip


def _plant() -> dict[str, Any]:
    """Air goes from `returned` through `mixed` and `blown` to `supplied`."""
    branch = [
        _component("AirLoopHVAC:OutdoorAirSystem", "intake", "returned", "mixed"),
        _component("Fan:VariableVolume", "fan", "mixed", "blown"),
        _component("CoilSystem:Cooling:DX", "cooler", "blown", "supplied"),
    ]
    terms = "1_constant", "2_x", "3_x_2", "4_y", "5_y_2", "6_x_y"  # wet bulb in, dry bulb outside
    domain = dict(minimum_value_of_x=13, maximum_value_of_x=24)
    domain |= dict(minimum_value_of_y=18, maximum_value_of_y=46)
    return {
        "AirLoopHVAC": {"loop": dict(
            design_supply_air_flow_rate=FLOW, branch_list_name="branches",
            supply_side_inlet_node_name="returned", supply_side_outlet_node_names="supplied",
            demand_side_inlet_node_names="trunk", demand_side_outlet_node_name="plenum",
        )},
        "BranchList": {"branches": dict(branches=[dict(branch_name="main")])},
        "Branch": {"main": dict(components=branch)},
        "AirLoopHVAC:OutdoorAirSystem": {
            "intake": dict(controller_list_name="controls", outdoor_air_equipment_list_name="boxes")
        },
        "AirLoopHVAC:ControllerList": {"controls": dict(
            controller_1_object_type="Controller:OutdoorAir", controller_1_name="economiser"
        )},
        "AirLoopHVAC:OutdoorAirSystem:EquipmentList": {
            "boxes": dict(component_1_object_type="OutdoorAir:Mixer", component_1_name="box")
        },
        "OutdoorAir:Node": {"fresh": {}},
        "OutdoorAir:Mixer": {"box": dict(
            mixed_air_node_name="mixed", outdoor_air_stream_node_name="fresh",
            relief_air_stream_node_name="relief", return_air_stream_node_name="returned",
        )},
        "Controller:OutdoorAir": {"economiser": dict(
            relief_air_outlet_node_name="relief", return_air_node_name="returned",
            mixed_air_node_name="mixed", actuator_node_name="fresh",
            minimum_outdoor_air_flow_rate=0.2, maximum_outdoor_air_flow_rate=FLOW,
            economizer_control_type="DifferentialDryBulbAndEnthalpy",
        )},
        "Fan:VariableVolume": {"fan": dict(
            **_between("mixed", "blown"), maximum_flow_rate=FLOW, pressure_rise=900,
            fan_total_efficiency=0.6, fan_power_coefficient_1=0.04, fan_power_coefficient_2=0.088,
            fan_power_coefficient_3=-0.073, fan_power_coefficient_4=0.945,
        )},
        "CoilSystem:Cooling:DX": {"cooler": dict(
            dx_cooling_coil_system_inlet_node_name="blown",
            dx_cooling_coil_system_outlet_node_name="supplied",
            dx_cooling_coil_system_sensor_node_name="supplied",
            cooling_coil_object_type="Coil:Cooling:DX:TwoSpeed", cooling_coil_name="coil",
        )},
        "Coil:Cooling:DX:TwoSpeed": {"coil": dict(
            **_between("blown", "supplied"),
            high_speed_gross_rated_total_cooling_capacity=CAPACITY,
            high_speed_rated_sensible_heat_ratio=0.75, high_speed_gross_rated_cooling_cop=3.23,
            high_speed_rated_air_flow_rate=FLOW,
            low_speed_gross_rated_total_cooling_capacity=CAPACITY / 3,
            low_speed_gross_rated_sensible_heat_ratio=0.75, low_speed_gross_rated_cooling_cop=3.28,
            low_speed_rated_air_flow_rate=FLOW / 3,
            total_cooling_capacity_function_of_temperature_curve_name="capacity",
            low_speed_total_cooling_capacity_function_of_temperature_curve_name="capacity",
            energy_input_ratio_function_of_temperature_curve_name="input",
            low_speed_energy_input_ratio_function_of_temperature_curve_name="input",
            total_cooling_capacity_function_of_flow_fraction_curve_name="flat",
            energy_input_ratio_function_of_flow_fraction_curve_name="flat",
            part_load_fraction_correlation_curve_name="flat",
        )},
        "Curve:Biquadratic": {
            name: {f"coefficient{term}": x for term, x in zip(terms, values, strict=True)} | domain
            for name, values in CURVES.items()
        },
        "Curve:Linear": {"flat": dict(
            coefficient1_constant=1, coefficient2_x=0, minimum_value_of_x=0, maximum_value_of_x=2
        )},
        "SetpointManager:Scheduled": {"supply": dict(
            control_variable="Temperature", schedule_name="supply",
            setpoint_node_or_nodelist_name="supplied",
        )},
        "SetpointManager:MixedAir": {"mixing": dict(
            reference_setpoint_node_name="supplied", fan_inlet_node_name="mixed",
            fan_outlet_node_name="blown", setpoint_node_or_nodelist_name="mixed",
        )},
    }  # fmt: skip


def _between(inlet: str, outlet: str) -> dict[str, str]:
    return dict(air_inlet_node_name=inlet, air_outlet_node_name=outlet)


def _component(kind: str, name: str, *nodes: str) -> dict[str, str]:
    ends = zip(("component_inlet_node_name", "component_outlet_node_name"), nodes, strict=False)
    return dict(ends, component_object_type=kind, component_name=name)
