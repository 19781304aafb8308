# %% [markdown]
# # 2. Words to numbers
#
# *Section 3.1 of the paper, and section 6.2.3.*
#
# A network takes arrays of numbers. Three steps lead there from a question: cut it into words,
# number the words, and pad the questions of a batch to one length.

# %%
import course
import keras
import matplotlib.pyplot as plt
import numpy as np

from kraino.text import Vocabulary, tokenize

print(tokenize("What's on the man’s DESK?"))

# %% [markdown]
# The vocabulary comes from the training questions alone, commonest word first. Number 0 is kept
# for padding, and 1 stands for every word that training never saw.

# %%
data = course.daquar()
questions = [tokenize(example.question) for example in data["train"]]
vocabulary = Vocabulary.from_questions(questions)
print(len(vocabulary), "words:", vocabulary.words[:10])
print(vocabulary.encode([tokenize("what is behind the aardvark"), tokenize("which colour")]))

# %% [markdown]
# A word's number is only a name: word 8 is not twice word 4. So the paper writes a word as a
# *one-hot* vector, all zeros but for a single 1, and multiplies it by a matrix $W_e$ that is
# learned. The product is one row of the matrix, the word's *embedding*. Keras' `Embedding` layer
# skips the multiplication and looks the row up.

# %%
ids = vocabulary.encode(questions[:1])[0]
embedding = keras.layers.Embedding(len(vocabulary), 4)
looked_up = np.array(embedding(ids))
multiplied = np.eye(len(vocabulary))[ids] @ embedding.get_weights()[0]
print(questions[0][0], looked_up[0])
course.check("an embedding is a one-hot vector times a matrix", np.allclose(looked_up, multiplied))

# %% [markdown]
# The paper learns $W_e$ with the rest of the model, or takes it from GloVe, which gains about half
# a point (Table 11). One reason is the words that training never saw. How many questions have one?

# %%
unknown = [any(word not in vocabulary for word in tokenize(e.question)) for e in data["test"]]
print(f"{np.mean(unknown):.1%} of the test questions hold an unknown word.")

# %% [markdown]
# Padding is work without meaning. The original tutorial padded every question to 30 words; kraino
# puts questions of similar length together and pads only to the longest of a batch.

# %%
ids = vocabulary.encode(questions)
lengths = (ids > 0).sum(axis=1)
print(f"Padded to 30, {1 - lengths.mean() / 30:.0%} of all steps would be padding.")
plt.imshow(ids[:: len(ids) // 40] > 0, cmap="Greys")
plt.xlabel("position")
plt.ylabel("question")
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. Which unknown words are only misspelt? *Hint: `word in vocabulary`.*
# 2. Nothing in training is unknown, so what has word 1 learned? *Hint: chapter 7 has a remedy.*
# 3. Find two questions with the same words and different meanings. *Hint: sort each one's words.*
