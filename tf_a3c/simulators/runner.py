"""The 18-muscle runner of the NIPS 2017 Learning to Run challenge, on level ground, straight on OpenSim."""

import importlib.util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from tf_a3c.config.extras import install_command
from tf_a3c.errors import UsageError
from tf_a3c.simulators import stick_figure

if TYPE_CHECKING:
    from opensim import State

STEP_SECONDS = 0.01
FALLEN_METRES = 0.6  # The pelvis's height.
_INTEGRATORS = {"merson": "IntegratorMethod_RungeKuttaMerson", "euler": "IntegratorMethod_SemiExplicitEuler2"}
_PELVIS = ("pelvis_tilt", "pelvis_tx", "pelvis_ty")
_JOINTS = [f"{joint}_{side}" for joint in ("hip_flexion", "knee_angle", "ankle_angle") for side in "lr"]
_BODIES = ("head", "pelvis", "torso", "toes_l", "toes_r", "talus_l", "talus_r")


class Runner(gym.Env):
    """Actions excite the muscles; the reward is how far the pelvis moved forward, in metres.

    Observations: the pelvis's tilt, x and y (0–2) and their speeds (3–5); angle and speed of hips, knees and
    ankles (6–17); x and y of seven bodies (18–31); the centre of mass's position and velocity (32–35); and
    five zeros, where the challenge had muscle strengths and obstacles.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 100, "runtime": "processes"}  # OpenSim holds the GIL.

    def __init__(
        self, accuracy: float = 5e-5, integrator: str = "merson", push: float = 0.0, fallen: float = FALLEN_METRES,
        render_mode: str | None = None,
    ) -> None:  # fmt: skip
        """The defaults are the challenge's. An episode starts at up to `push` m/s, and ends below the height `fallen`.

        Stiff contacts and tendons keep any integrator's steps short, so the one with the cheapest steps is the fastest.
        """
        if integrator not in list(_INTEGRATORS):
            raise UsageError(f"integrator={integrator!r}: choose from {', '.join(_INTEGRATORS)}.")
        if not (0 <= push <= 10 and 0 < fallen < 0.9):
            raise UsageError(f"push={push} must lie from 0 to 10, and fallen={fallen} below 0.9. Try 1 and 0.75.")
        self._integrator, self._push, self._fallen = _INTEGRATORS[integrator], push, fallen
        if not 0 < accuracy < 1:
            raise UsageError(f"accuracy={accuracy} must lie between 0 and 1. Try 0.001.")
        self.render_mode = render_mode
        self._opensim, model_file = _find_simulator()
        opensim, self._accuracy = self._opensim, accuracy
        opensim.Logger.removeFileSink()
        opensim.Logger.setLevelString("error")
        self._model = model = opensim.Model(str(model_file))
        model.initSystem()
        self._controller = opensim.PrescribedController()
        muscles = model.getMuscles()
        for index in range(muscles.getSize()):
            self._controller.addActuator(muscles.get(index))
            self._controller.prescribeControlForActuator(muscles.get(index).getName(), opensim.Constant(0.0))
        model.addController(self._controller)
        model.initSystem()
        functions = self._controller.get_ControlFunctions()
        self._excitations = [opensim.Constant.safeDownCast(functions.get(i)) for i in range(muscles.getSize())]
        self._pelvis, self._joints = ([model.getCoordinateSet().get(n) for n in names] for names in (_PELVIS, _JOINTS))
        self._bodies = [model.getBodySet().get(name) for name in _BODIES]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (41,))
        self.action_space = gym.spaces.Box(0, 1, (len(self._excitations),))

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict[str, float]]:
        super().reset(seed=seed)  # The pose is always the same.
        self._excite(np.zeros(len(self._excitations)))
        state = self._model.initializeState()
        self._pelvis[1].setSpeedValue(state, self.np_random.uniform(0, self._push))
        self._model.equilibrateMuscles(state)
        state.setTime(0.0)
        self._manager = self._opensim.Manager(self._model)
        self._manager.setWriteToStorage(False)  # It would keep every state of the episode.
        self._manager.setIntegratorMethod(getattr(self._manager, self._integrator))
        self._manager.setIntegratorAccuracy(self._accuracy)
        self._manager.initialize(state)
        self._steps, self._x = 0, self._pelvis[1].getValue(state)
        return self._observe(state), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        self._excite(np.clip(action, 0, 1))
        self._steps += 1
        state = self._manager.integrate(self._steps * STEP_SECONDS)
        before, self._x = self._x, self._pelvis[1].getValue(state)
        return self._observe(state), self._x - before, self._pelvis[2].getValue(state) < self._fallen, False, {}

    def render(self) -> np.ndarray:
        state = self._manager.getState()
        self._model.realizePosition(state)

        def place(body: str) -> tuple[float, float]:
            point = self._model.getBodySet().get(body).getPositionInGround(state)
            return point.get(0), point.get(1)

        return stick_figure.draw(place)

    def _excite(self, levels: np.ndarray) -> None:
        for excitation, level in zip(self._excitations, levels.tolist(), strict=True):
            excitation.setValue(level)

    def _observe(self, state: "State") -> np.ndarray:
        self._model.realizeVelocity(state)
        values = [c.getValue(state) for c in self._pelvis] + [c.getSpeedValue(state) for c in self._pelvis]
        for joint in self._joints:
            values += [joint.getValue(state), joint.getSpeedValue(state)]
        points = [body.getPositionInGround(state) for body in self._bodies]
        for point in (*points, self._model.calcMassCenterPosition(state), self._model.calcMassCenterVelocity(state)):
            values += [point.get(0), point.get(1)]
        return np.array([*values, 0, 0, 0, 0, 0], np.float32)


def _find_simulator() -> tuple[ModuleType, Path]:
    """osim-rl is found but never imported: only its model file still works."""
    package = importlib.util.find_spec("osim")
    model_file = Path(package.origin).parent / "models" / "gait9dof18musc.osim" if package and package.origin else None
    if not (model_file and model_file.is_file() and importlib.util.find_spec("opensim")):
        raise UsageError(f"the runner needs opensim and osim-rl. Install them with: {install_command('opensim')}")
    import opensim

    return opensim, model_file
