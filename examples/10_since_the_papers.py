# %% [markdown]
# # 10. Since the papers: `blip` and `blend`
#
# *Sections 4.1 and 6.3.3 of the paper: the gap to people in Table 1, and Table 15's finding that a
# stronger backbone gives a better model.*
#
# The papers borrowed a network that had learned to see. Today we can borrow networks that learned
# seeing and language together, from hundreds of millions of captioned images.
#
# - **SigLIP** (Zhai et al. 2023) puts words and image patches in one space. A cosine then finds the
#   lamp, where FDA needed a labelled box. kraino's `grounded` learns where to look from there.
# - **BLIP** (Li et al. 2022) has already been trained to answer questions. It still has Figure 4's
#   parts: a visual encoder, a question encoder, and a decoder that writes the answer word by word.
#   But each part is a transformer, and the question attends to the image in every layer.
#
# This chapter downloads both, 2.3 GB, and takes a quarter of an hour. Quick mode downloads nothing,
# so it leaves BLIP out, and its tiny backbone knows no language.

# %%
import course

import kraino

data = course.daquar()
train, test = data["train"][:2000], data["test"][:1000]
accuracies = {}

# %% [markdown]
# ## No training at all
#
# BLIP answers at once, in its own words. It knows nothing of DAQUAR's habits, such as "night_stand"
# for a bedside table, so an answer that a person would accept often counts as wrong.

# %%
if course.QUICK:
    print("BLIP is left out in quick mode.")
else:
    blip = kraino.load("blip")
    for example, reply in zip(test[:5], blip.predict(test[:5]), strict=True):
        print(f"{example.question}\n  true: {example.answer}\n  said: {reply.answer}")
    accuracies["blip, untrained"] = blip.evaluate(test)["accuracy"]

# %% [markdown]
# ## The paper's recipe, with today's networks
#
# `blend`, the default of `kraino.train`, trains `grounded` on SigLIP's patches and a small head on
# BLIP's states. It adds up their log-probabilities, with weights that validation chooses. We
# compare it with the paper's models on the same rows, which are under a third of DAQUAR's.

# %%
quick = {"backbone": "tiny", "epochs": 10, "batch_size": 16} if course.QUICK else {}
runs = {
    "question-only": kraino.train(train, "question-only", refit=False),
    "refined": kraino.train(train, "refined", backbone=course.BACKBONE, refit=False),
    "blend": kraino.train(train, "blend", mirror="off", refit=False, **quick),
}
accuracies |= {name: run.evaluate(test)["accuracy"] for name, run in runs.items()}
for name, accuracy in accuracies.items():
    course.result(name, accuracy, 24.48, "for its best model, in Table 9")
course.check(
    "blend beats a blind model by far", accuracies["blend"] > accuracies["question-only"] + 8
)
if not course.QUICK:
    course.check("blend beats the paper's model", accuracies["blend"] > accuracies["refined"] + 5)
    course.check(
        "blend beats BLIP untrained", accuracies["blend"] > accuracies["blip, untrained"] + 5
    )
    course.check("people, at 50.2, are still ahead", accuracies["blend"] < 50.2)

# %%
blend, sample = runs["blend"], test[:: len(test) // 3][:3]
course.show(
    [blend.heatmap(example.path, example.question) for example in sample],
    [f"{e.question}\n{blend.ask(e.path, e.question).answer} (true: {e.answer})" for e in sample],
)

# %% [markdown]
# ## What changed, and what did not
#
# Nearly all of the gain comes from what the frozen networks already know, as Table 15 foresaw. The
# rest of the course still holds:
#
# - Large networks stay frozen, their features are cached, and a small model trains.
# - That model is a classifier over the training answers, with chapter 3's loss.
# - A blind model still earns much of the score, so always train one to compare with.
# - Exact match still punishes a right answer in other words, and people still do better.
#
# ## Exercises
#
# 1. Ask what is left of a thing, and then what is right of it. *Hint: compare the two heat maps.*
# 2. Which part of the blend knows more? *Hint: `blend.scores["parts"]`.*
# 3. How far does WUPS forgive BLIP's own words? *Hint: `evaluate` also gives `wups_0.9`.*
