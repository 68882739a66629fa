"""Fit a mix of real models against a real gradient attack, and test its guarantee.

Four small networks classify scikit-learn's digits. The attack is PGD within an L-infinity ball, on
the mix's expected loss. Each policy is then attacked again, with more steps and on held-out
samples. Needs scikit-learn.

Run it with `python scripts/attack_the_mix.py`.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gambit_bridge as gb

EPSILON = 0.12  # pixels run from 0 to 1
R_MAX = 0.5
TRAINING_EPSILONS = {"plain a": 0, "plain b": 0, "hardened a": 0.02, "hardened b": 0.02}


class Network:
    """One hidden layer of rectified units, trained on FGSM examples if epsilon is above 0."""

    def __init__(self, images, labels, epsilon, rng, width=24, epochs=40, learning_rate=0.3):
        self.layers = [rng.normal(0, 0.3, shape) for shape in [(64, width), (width, 10)]]
        for _ in range(epochs):
            for batch in np.array_split(rng.permutation(len(labels)), 20):
                x, y = images[batch], labels[batch]
                x = (x + epsilon * np.sign(self.compute_gradients(x, y)[0])).clip(0, 1)
                for layer, gradient in zip(self.layers, self.compute_gradients(x, y)[1:]):
                    layer -= learning_rate * gradient / len(batch)

    def forward(self, x):
        hidden = np.maximum((x - 0.3) @ self.layers[0], 0)
        logits = hidden @ self.layers[1]
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        return hidden, exponentials / exponentials.sum(axis=1, keepdims=True)

    def compute_gradients(self, x, y):
        """Return the cross-entropy's gradients with respect to `x` and to each layer."""
        hidden, probabilities = self.forward(x)
        output_gradient = probabilities - np.eye(10)[y]
        hidden_gradient = (output_gradient @ self.layers[1].T) * (hidden > 0)
        return (
            hidden_gradient @ self.layers[0].T,
            (x - 0.3).T @ hidden_gradient,
            hidden.T @ output_gradient,
        )

    def is_correct(self, x, y):
        return self.forward(x)[1].argmax(axis=1) == y


def run_pgd(networks, mix, images, labels, rng, steps=20, restarts=2):
    """Return each network's accuracy on the perturbed `images` that minimise that of `mix`."""
    support = [(networks[name], probability) for name, probability in mix.items()]
    low, high = (images - EPSILON).clip(0, 1), (images + EPSILON).clip(0, 1)
    adversarial, min_accuracy = images.copy(), np.full(len(labels), np.inf)
    for _ in range(restarts):
        x = rng.uniform(low, high)
        for _ in range(steps):
            gradient = sum(
                probability * network.compute_gradients(x, labels)[0]
                for network, probability in support
            )
            x = (x + EPSILON / 4 * np.sign(gradient)).clip(low, high)
            accuracy = sum(
                probability * network.is_correct(x, labels) for network, probability in support
            )
            adversarial[accuracy < min_accuracy], min_accuracy = (
                x[accuracy < min_accuracy],
                np.minimum(accuracy, min_accuracy),
            )
    return {
        name: network.is_correct(adversarial, labels).mean() for name, network in networks.items()
    }


def main():
    rng, (images, labels) = np.random.default_rng(0), load_digits(return_X_y=True)
    x_train, x_rest, y_train, y_rest = train_test_split(
        images / 16, labels, train_size=597, random_state=0
    )
    fitting_data, held_out = (x_rest[:600], y_rest[:600]), (x_rest[600:], y_rest[600:])
    networks = {
        name: Network(x_train, y_train, eps, rng) for name, eps in TRAINING_EPSILONS.items()
    }

    def attack_mix(mix):
        return run_pgd(networks, mix, *fitting_data, rng)

    columns = [attack_mix({name: 1}) for name in networks]
    game = gb.AACGame(
        models=list(networks),
        attacks=[f"PGD on {name}" for name in networks],
        accuracy=[network.is_correct(*fitting_data).mean() for network in networks.values()],
        robustness=[[column[name] for column in columns] for name in networks],
        r_max=R_MAX,
        test_size=600,
    )
    policies = {
        "With `transfer = false`": gb.fit_policy(game.replace({"transfer": False})),
        "The default for a transfer table": gb.fit_policy(game),
        "Measured, with `attack=`": gb.fit_policy(game, attack=attack_mix),
    }
    print("| Policy | Models | Guaranteed | New attack | New attack, new samples |")
    print("|---|--:|--:|--:|--:|")
    for title, policy in policies.items():
        mix, row = dict(zip(policy.choices, policy.probabilities)), []
        for samples in (fitting_data, held_out):
            attacked = run_pgd(networks, mix, *samples, rng, steps=50, restarts=4)
            clean = {
                name: network.is_correct(*samples).mean() for name, network in networks.items()
            }
            row.append(
                sum(p * ((1 - R_MAX) * clean[m] + R_MAX * attacked[m]) for m, p in mix.items())
            )
        guarantee = policy.fitted["guaranteed_utility"]
        print(f"| {title} | {len(mix)} | {guarantee:.3f} | {row[0]:.3f} | {row[1]:.3f} |")


if __name__ == "__main__":
    main()
