# %% [markdown]
# # 9. Your own data, your own encoder, and an export
#
# *Section 3.2 of the paper and its Figure 4: encoder, fusion and decoder are parts to swap.*
#
# Your data is a table with the columns image, question and answer. Here one is drawn for you; put
# the path of yours in its place, with a real backbone such as `resnet50`.

# %%
import course
import keras
import tensorflow as tf

import kraino

kraino.draw_shapes(course.SCRATCH, train=120 if course.QUICK else 400, test=40)
table = course.SCRATCH / "shapes.csv"
print(*table.read_text().splitlines()[:4], sep="\n")
data = kraino.load_dataset(table)

# %% [markdown]
# An encoder is a Keras layer from a question's embeddings to one vector. This one learns how much
# each word matters, and takes a weighted mean. Its mask tells words from padding.


# %%
@kraino.register_encoder("weighted")
class Weighted(keras.layers.Layer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.weigh = keras.layers.Dense(1)
        self.project = keras.layers.Dense(units, activation="tanh")

    def build(self, shape):
        self.weigh.build(shape)
        self.project.build(shape)

    def call(self, words, mask=None):
        scores = keras.ops.where(mask[..., None], self.weigh(words), -1e4)
        return keras.ops.sum(keras.ops.softmax(scores, axis=1) * self.project(words), axis=1)

    def compute_mask(self, words, mask=None):
        return None


accuracies = {}
for encoder in ("bow", "weighted"):
    run = kraino.train(data, "refined", backbone="tiny", question_encoder=encoder, refit=False)
    accuracies[encoder] = run.evaluate(data["test"])["accuracy"]
    print(f"{encoder:9} {accuracies[encoder]:.1f} on unseen images")

# %% [markdown]
# In the paper's Table 14, the best encoder gains one point over a bag of words (54.3 against 53.3).
# Expect no more from yours: three kinds of question are easy to tell apart.

# %%
course.check("both encoders learn the task", min(accuracies.values()) > 70)

# %% [markdown]
# An export holds everything from decoding the image to spelling the answer, your layer included.
# From here on only TensorFlow is needed.

# %%
folder = run.export(course.SCRATCH / "export", overwrite=True)
ask = tf.saved_model.load(str(folder)).signatures["serving_default"]
path = data["test"][0].path
reply = ask(image=tf.constant([path.read_bytes()]), question=tf.constant(["What colour is it?"]))
answer, confidence = reply["answer"][0].numpy().decode(), float(reply["confidence"][0])
course.show([path], [f"What colour is it? {answer} ({confidence:.0%})"])
course.check(
    "the export answers as the run does", answer == run.ask(path, "What colour is it?").answer
)

# %% [markdown]
# ## Exercises
#
# 1. Does your model use the image? *Hint: `kraino.report(run, "report.html", data=data)`.*
# 2. Write a fusion of your own. *Hint: `kraino.register_fusion`.*
# 3. Photograph fifty things, and train the default model. *Hint: `kraino train my.csv --out run`.*
