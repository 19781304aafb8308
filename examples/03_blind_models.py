# %% [markdown]
# # 3. Blind models: a bag of words and an LSTM
#
# *Sections 3.1.1, 3.2.1 and 4.2 of the paper: equations 3 to 8 and 13, and Table 1.*
#
# How far can a model get without the image? First, how any model learns. A *loss* says how wrong
# the weights are, its *gradient* says which way is uphill, and each step goes a little downhill.

# %%
import course
import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import kraino
from kraino.text import tokenize

keras.utils.set_random_seed(0)
weight = tf.Variable(0.0)
for step in range(5):
    with tf.GradientTape() as tape:
        loss = (weight - 3) ** 2
    weight.assign_sub(0.3 * tape.gradient(loss, weight))
    print(f"step {step}: loss {loss:.3f}, weight {weight.numpy():.3f}")

# %% [markdown]
# Keras does the same for all the weights of a model. We treat answering as choosing one of the
# training answers (equation 1). `kraino.Preprocessor` does chapter 2's work, and numbers the
# answers too. Its batches hold the inputs, the right answers' numbers, and a weight for each row.

# %%
data = course.daquar()
preprocessor = kraino.Preprocessor(data["train"], backbone=None)
vocabulary_size, answer_count, _ = preprocessor.sizes
train = preprocessor.dataset(data["train"], course.BATCH_SIZE, shuffle=True)
test = preprocessor.dataset(data["test"])
inputs, labels, _ = next(iter(test))
print(inputs["question"][0].numpy(), "->", preprocessor.answers[labels[0]])

# %% [markdown]
# ## A bag of words
#
# Equation 13 adds up the embeddings of a question's words: $\Psi(q) = \sum_t W_e(q_t)$. One dense
# layer then gives each answer a score, called a *logit*. The padding is no word, so we zero it.
# *Dropout* hides half of the numbers at each training step, which makes rote learning harder.

# %%
WIDTH = 128

question = keras.Input((None,), dtype="int32", name="question")
is_word = ops.not_equal(question, 0)
words = layers.Embedding(vocabulary_size, WIDTH)(question)
bag = ops.sum(words * ops.cast(is_word, "float32")[..., None], axis=1)
bag_of_words = keras.Model(
    {"question": question}, layers.Dense(answer_count)(layers.Dropout(0.5)(bag))
)

# %% [markdown]
# The loss is the *cross-entropy*: a softmax turns the logits into probabilities, and the loss is
# minus the logarithm of the right answer's. Adam is gradient descent with a step size per weight.

# %%
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
bag_of_words.compile(keras.optimizers.Adam(3e-3), cross_entropy, metrics=["accuracy"])
bag_of_words.fit(train, epochs=course.EPOCHS, shuffle=False, verbose=0)
accuracies = {"bag of words": 100 * bag_of_words.evaluate(test, verbose=0)[1]}
print(accuracies)

# %% [markdown]
# ## An LSTM
#
# A sum forgets the order of the words. An LSTM reads them one by one, and carries two vectors
# along: a memory $c$ and an output $h$. Three *gates*, each between 0 and 1, decide what is written
# to the memory, what is kept in it, and what is shown of it.
#
# We write one step, a *cell*. Keras' `RNN` layer repeats it over the words, and skips the padding.


# %%
class Cell(keras.Layer):
    def __init__(self, units):
        super().__init__()
        self.units, self.state_size = units, [units, units]

    def build(self, shape):
        # The four gates' matrices lie side by side, so that one product serves them all.
        self.w_v = self.add_weight((shape[-1], 4 * self.units), "glorot_uniform")
        self.w_h = self.add_weight((self.units, 4 * self.units), "orthogonal")
        self.b = self.add_weight((4 * self.units,), "zeros")
        # The forget gate starts open, or the first words would fade before the last is read.
        self.b.assign(np.repeat([0.0, 1.0, 0.0, 0.0], self.units))

    def call(self, v, states):
        h, c = states
        i, f, g, o = ops.split(v @ self.w_v + h @ self.w_h + self.b, 4, axis=-1)
        i = ops.sigmoid(i)  # Equation 3: the input gate
        f = ops.sigmoid(f)  # Equation 4: the forget gate
        o = ops.sigmoid(o)  # Equation 5: the output gate
        g = ops.tanh(g)  # Equation 6: what could be written
        c = f * c + i * g  # Equation 7
        h = o * ops.tanh(c)  # Equation 8
        return h, [h, c]


words = layers.Embedding(vocabulary_size, WIDTH)(question)
last_output = layers.RNN(Cell(WIDTH))(words, mask=is_word)
lstm = keras.Model(
    {"question": question}, layers.Dense(answer_count)(layers.Dropout(0.5)(last_output))
)

# `course.fit` is the cell above: it compiles, fits and evaluates.
accuracies["LSTM"] = course.fit(lstm, preprocessor, data)
course.result("blind LSTM", accuracies["LSTM"], 17.15, "in Table 1, question-only")
commonest = data["train"].commonest_answers()[0][0]
constant = kraino.score(data["test"], [commonest] * len(data["test"]))["accuracy"]
course.check(
    "both blind models beat a constant answer by far", min(accuracies.values()) > 1.5 * constant
)

# %% [markdown]
# Section 3.2.1 points out what a bag cannot see. Reverse a question, and compare the logits.

# %%
ids = preprocessor.words.encode([tokenize(data["train"][0].question)])
pair = {"question": np.vstack([ids, ids[:, ::-1]])}
changes = [np.ptp(np.array(model(pair)), axis=0).max() for model in (bag_of_words, lstm)]
print(f"A logit changes by up to {changes[0]:.3f} in the bag, and {changes[1]:.3f} in the LSTM.")
course.check("only the LSTM notices the order of the words", changes[0] < 1e-3 < changes[1])

# %% [markdown]
# ## kraino's builder makes the same models
#
# Give it our weights, and it gives our logits.

# %%
for encoder, ours in {"bow": bag_of_words, "lstm": lstm}.items():
    built = kraino.models.build_refined(
        vocabulary_size, answer_count, question_encoder=encoder, hidden_size=WIDTH
    )
    built.set_weights(ours.get_weights())
    same = np.allclose(built(inputs), ours(inputs), atol=1e-4)
    course.check(f"build_refined's {encoder} is our model", same)

# %% [markdown]
# ## Exercises
#
# 1. In the first cell, make the step 1.1. What happens? *Hint: watch the weight's sign.*
# 2. Remove the dropout and train for 60 epochs. *Hint: give `fit` some `validation_data`.*
# 3. Write the GRU of equations 9 to 12. *Hint: it has one state, and two gates.*
