"""Networks as Keras users write them."""

import keras


class Gate(keras.layers.Layer):
    def __init__(self, strength=0.0, **keywords):
        super().__init__(**keywords)
        self.strength = strength

    def build(self, shape):
        penalty = keras.regularizers.L2(self.strength)
        self.gates = self.add_weight((shape[-1],), "ones", regularizer=penalty, name="gates")

    def call(self, x):
        return x * keras.ops.tanh(self.gates)

    def get_config(self):
        return {**super().get_config(), "strength": self.strength}


def wiggle(x):
    return x + 0.1 * keras.ops.sin(x)


def gated(shape, strength=0.001):
    inputs = keras.Input(shape)
    x = keras.layers.Dense(16, wiggle)(inputs)
    h = keras.layers.Dense(16, "relu", kernel_regularizer=keras.regularizers.L2(strength), name="penalised")(x)
    return keras.Model(inputs, Gate(strength, name="gate")(h + x))


def attending(shape):
    inputs = keras.Input(shape)
    frozen = keras.Sequential([keras.Input(shape), keras.layers.Dense(8), keras.layers.Reshape((2, 4))], name="frozen")
    frozen.trainable = False
    tokens = frozen(inputs)
    attended = keras.layers.MultiHeadAttention(2, 2)(tokens, tokens)
    return keras.Model(inputs, keras.ops.mean(2 * attended + tokens, axis=1))


class Subclassed(keras.Model):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.dense = keras.layers.Dense(8, "tanh")

    def call(self, x):
        return self.dense(x) - 1


def subclassed(shape):
    return Subclassed()


def with_lambda(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(8), keras.layers.Lambda(lambda x: x * 2)])


def normalising(shape):
    layers = [keras.layers.BatchNormalization(momentum=0.9, name="statistics"), keras.layers.Dense(8, "relu")]
    return keras.Sequential([keras.Input(shape), *layers])


def dropping(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(64), keras.layers.Dropout(0.5)])
