"""A plain analysis script: uproot, XGBoost and matplotlib. It prints the test AUC."""

import matplotlib.pyplot as plt
import numpy as np
import uproot
import xgboost
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import train_test_split

signal, background = (uproot.open(f"{name}.root:Events").arrays(library="np") for name in ("signal", "background"))
names = [name for name in signal if name.startswith("v")]
x = np.concatenate([np.column_stack([sample[name] for name in names]) for sample in (signal, background)])
y = np.repeat([1, 0], [len(signal["w"]), len(background["w"])])
weight = np.concatenate([signal["w"], background["w"]])
x_train, x_test, y_train, y_test, w_train, w_test = train_test_split(x, y, weight, test_size=0.5, random_state=1)

model = xgboost.XGBClassifier(n_estimators=400, max_depth=3, learning_rate=0.1)
model.fit(x_train, y_train, sample_weight=w_train)
model.save_model("model.json")
train_scores, test_scores = (model.predict_proba(part)[:, 1] for part in (x_train, x_test))

false_positives, true_positives, _ = roc_curve(y_test, test_scores, sample_weight=w_test)
plt.plot(true_positives, 1 - false_positives)
plt.savefig("roc.pdf")
plt.figure()
for scores, labels in ((train_scores, y_train), (test_scores, y_test)):
    for label in (0, 1):
        plt.hist(scores[labels == label], 40, density=True, histtype="step")
plt.savefig("overtraining.pdf")
print(roc_auc_score(y_test, test_scores, sample_weight=w_test))
