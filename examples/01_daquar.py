# %% [markdown]
# # 1. Look at DAQUAR
#
# *"Ask Your Neurons" (Malinowski, Rohrbach and Fritz 2017), sections 4 and 5, and Table 8.*
#
# In this course you write the models of that paper by hand, in plain Keras. They answer the
# questions of DAQUAR (Malinowski and Fritz 2014), which people asked about photos of rooms.
# Before any model, look at the data: what is asked, and what could be guessed?
#
# In quick mode, drawn shapes stand in for the photos. The scores then differ from the paper's,
# but each line that starts with "Confirmed" holds in both modes.

# %%
from collections import Counter

import course
import matplotlib.pyplot as plt

import kraino

data = course.daquar()
train = data["train"]
print(data)
sample = train[:: len(train) // 3][:3]
course.show([e.path for e in sample], [f"{e.question}\n{e.answer}" for e in sample])

# %% [markdown]
# Count the answers. In DAQUAR a few answers cover much of the data, and many occur only once,
# which is too rare to learn from.

# %%
answers = train.commonest_answers()
print(f"{len(answers)} answers, {sum(count == 1 for _, count in answers)} of them given once")
plt.barh(*zip(*reversed(answers[:15]), strict=True))
plt.xlabel("questions")
plt.show()

# %% [markdown]
# A question's first words already narrow its answer down. This is the data's *bias*.


# %%
def opening(example):
    return " ".join(example.question.lower().split()[:3])


for words, count in Counter(map(opening, train)).most_common(5):
    alike = train.with_examples(example for example in train if opening(example) == words)
    answer, hits = alike.commonest_answers()[0]
    print(f"{words + ' ...':24} {count:5} questions, {hits / count:.0%} answered by {answer!r}")

# %% [markdown]
# So some score comes for free. A model has learned something only if it beats the baselines of
# section 5, none of which trains:
#
# - `constant` always gives the commonest answer, and `per-type` the commonest for the question's
#   type.
# - `lookup` gives the commonest answer to the very same question.
# - `nearest-question` copies the answer of the most similar question. `nearest` takes the four most
#   similar questions, and copies the answer of the one whose image is most similar.
#
# The drawn shapes repeat a few questions. kraino then gives each its own commonest answer, so the
# first four baselines coincide.

# %%
table_8 = {
    "constant": 4.97,
    "per-type": 11.35,
    "lookup": 15.44,
    "nearest-question": 13.15,
    "nearest": 14.58,
}
scores = kraino.baselines(data, backbone=course.BACKBONE)
for name, published in table_8.items():
    course.result(name, scores[name]["accuracy"], published, "in Table 8")
one_answer = kraino.score(data["test"], [answers[0][0]] * len(data["test"]))["accuracy"]
print(f"Always {answers[0][0]!r}: {one_answer:.1f}")
course.check(
    "the question alone doubles the score of one answer for all",
    scores["lookup"]["accuracy"] > 2 * one_answer,
)

# %% [markdown]
# ## Exercises
#
# 1. Answer twenty questions yourself. How many match the data exactly? *Hint: people score 50%.*
# 2. How many test answers never occur in train? *Hint: compare two `commonest_answers()`.*
# 3. Why does the image help `nearest` so little on DAQUAR? *Hint: what part of a room is meant?*
