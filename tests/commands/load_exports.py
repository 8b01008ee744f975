"""Runs every export in a folder as a user without tf_a3c would, and prints their actions: load_exports.py FOLDER."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

sys.modules["tf_a3c"] = None


def keras_runner(model):
    return lambda x, state: tf.nest.flatten(model([x, *state] if state else x))


def signature_runner(signature):
    def run(x, state):
        results = signature(observation=x, **dict(zip("hc", state)))
        return [results["action"], *(results[f"next_{name}"] for name, _ in zip("hc", state))]

    return run


def runners(folder):
    whole = keras.models.load_model(folder / "a.h5", compile=False)
    blank = keras.models.clone_model(whole, recursive=True)
    blank.load_weights(folder / "a.weights.h5")
    old = tf_keras.models.model_from_json((folder / "old.json").read_text())
    old.load_weights(str(folder / "old.h5"))
    yield "h5", keras_runner(whole)
    yield "weights", keras_runner(blank)
    yield "keras", keras_runner(keras.models.load_model(folder / "a.keras"))
    yield "keras2", keras_runner(old)
    served = tf.saved_model.load(str(folder / "served"))
    yield "saved_model", signature_runner(served.signatures["serving_default"])
    yield "litert", signature_runner(tf.lite.Interpreter(str(folder / "a.tflite")).get_signature_runner())


def play(run, observations, state_size):
    state, outputs = [np.zeros((1, state_size), np.float32)] * (2 if state_size else 0), []
    for observation in observations:
        results = [np.asarray(result) for result in run(observation[None], state)]
        state = results[len(results) - len(state) :]
        outputs.append(results[0][0].tolist())
    return outputs


if __name__ == "__main__":
    found = {}
    for folder in Path(sys.argv[1]).iterdir():
        inputs = np.load(folder / "inputs.npz")
        found[folder.name] = {name: play(run, inputs["seen"], int(inputs["size"])) for name, run in runners(folder)}
    print(json.dumps(found))
