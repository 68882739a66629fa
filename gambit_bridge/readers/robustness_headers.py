"""Evidence from the headers of a robustness table about the cells under them."""

import re
from typing import Literal

from gambit_bridge.tables.table import normalize_name, tokenize_name

# Whether a rate counts correct or incorrect classifications.
type Polarity = Literal["accuracy", "error"]

MODEL_NAMES = {
    "model",
    "modelname",
    "modelid",
    "defense",
    "defence",
    "classifier",
    "network",
    "net",
}
MODEL_NAMES |= {"arch", "architecture", "victim", "victimmodel", "targetmodel", "checkpoint"}
ATTACK_NAMES = {"attack", "attacks", "attackname", "attacktype", "attackmethod", "adversary"}
ATTACK_NAMES |= {"corruption", "corruptiontype", "perturbation", "threat", "threatmodel"}
ATTACK_NAMES |= {"recipe", "attackrecipe"}
# These name the model only if another column names the attack, or the clean accuracy varies.
MODEL_OR_ATTACK_NAMES = {"method", "name", "system", "approach", "variant", "backbone", "training"}
MODEL_OR_ATTACK_NAMES |= {
    "models",
    "modeltype",
    "modelpath",
    "llm",
    "ckpt",
    "traineps",
    "trainingeps",
}
# Annotations of a row, which name neither a model nor an attack.
ANNOTATION_NAMES = {
    "status",
    "result",
    "outcome",
    "verdict",
    "note",
    "notes",
    "comment",
    "comments",
}
SOURCE_MODEL_NAMES = {"source", "sourcemodel", "src", "surrogate", "surrogatemodel", "craftedon"}
SAMPLE_ID_NAMES = {
    stem + end
    for stem in ("sample", "example", "image", "img", "input", "")
    for end in ("", "id", "idx", "index")
} - {""}
TEST_SIZE_NAMES = {"testsize", "ntest", "testsamples"}
TEST_SIZE_NAMES |= {
    start + end for start in ("n", "num") for end in ("samples", "examples", "images")
}

# Columns by which several experiments are stacked in one table.
DATA_SET_NAMES = {"dataset", "datasetname", "testset", "split", "benchmark"}
METRIC_NAMES = {"metric", "measure"}
RUN_NAMES = {"seed", "randomseed", "run", "runid", "trial", "fold", "repeat", "repetition", "rep"}
RUN_NAMES |= {"replicate"} | METRIC_NAMES
STRENGTH_NAMES = {
    "eps",
    "epsilon",
    "ε",
    "attackeps",
    "attackepsilon",
    "testeps",
    "evaleps",
    "budget",
}
STRENGTH_NAMES |= {"strength", "attackstrength", "severity", "radius", "perturbationbudget"}
STRENGTH_NAMES |= {
    prefix + stem + unit
    for prefix in ("", "attack", "noise", "perturbation", "corruption")
    for stem in ("level", "strength", "severity", "intensity", "budget")
    for unit in ("", "pct", "percent")
}
CONDITION_NAMES = (
    DATA_SET_NAMES | RUN_NAMES | STRENGTH_NAMES | {"norm", "steps", "iterations", "restarts"}
)

# These also name the undefended model, so they are weaker evidence of a table's orientation.
UNDEFENDED_NAMES = {"natural", "standard", "normal", "original", "nat"}
_UNATTACKED_WORDS = "|".join(
    [
        *sorted(UNDEFENDED_NAMES),
        "clean|benign|noattack|none|unperturbed|unattacked|uncorrupted|orig",
    ]
)
_GENERIC_RATE_WORDS = "accuracy|acc|error|err|misclassification|test|validation|val|top1"
_STOP_WORDS = "rate|mean|percent|pct|data|images|classification|set"
_CLEAN_WORDS = f"{_UNATTACKED_WORDS}|{_GENERIC_RATE_WORDS}"
_CLEAN_PATTERN = re.compile(f"({_STOP_WORDS})*({_CLEAN_WORDS})({_CLEAN_WORDS}|{_STOP_WORDS})*")
_QUALIFIER_WORDS = f"{_CLEAN_WORDS}|{_STOP_WORDS}|robust|adv|adversarial|attack|attacked|under"
_QUALIFIER_WORDS += "|after|before|perturbed|corrupted|model|balanced"
_MEASURE_PATTERN = re.compile(
    f"({_QUALIFIER_WORDS})*"
    "(accuracy|acc|error|err|top1|asr|success|fooling|robustness|value|score)"
    f"({_QUALIFIER_WORDS})*"
)
_CLEAN_INITIALS = {"ca", "ba", "sa", "cacc", "cda"}  # in later columns, BA and SA may be attacks
_ZERO_STRENGTH_PATTERN = re.compile(r"(^|(eps|epsilon|ε)\W*_?)0([.,]0+)?(/255)?\W*$", re.IGNORECASE)
_KNOWN_ATTACK_PATTERN = re.compile(
    r"((m?i|r)?fgsm|fgm|a?pgd|bim|mim|cw|carliniwagner|deepfool|jsma|autoattack|square|fab"
    r"|textfooler|textbugger|deepwordbug|pwws|bae|bertattack|hotflip|gcg)(attack|linf|l?\d+)*"
)

# "DeepFool" and "HotFlip" are attacks, so those two words count only before "rate".
_ERROR_PATTERN = re.compile(
    r"(?<!bit[ _])error|(err|asr)s?(?![a-z])|a\.s\.r|misclassif|incorrect|vulnerab"
    r"|(err|success|fool|fooling|flip|miss|evasion|bypass|jailbreak|attack)[\W_]*rat(e|io)"
)
_SUCCESS_WORDS = {
    "asr",
    "success",
    "successes",
    "successful",
    "succ",
    "suc",
    "sr",
    "fooling",
    "fooled",
}
_SUCCESS_WORDS |= {
    "fr",
    "mce",
    "miss",
    "missed",
    "misses",
    "wrong",
    "fnr",
    "failure",
    "failures",
    "wer",
}
_EVASION_WORDS = {"evasion", "evaded", "bypass", "bypassed", "jailbreak", "flipped"}
_MISS_PREFIX = re.compile(r"miss[\W_]*(?=spel|typ|punct|pronoun|capital|align)", re.IGNORECASE)
_ACCURACY_PATTERN = re.compile("accurac|acc(?![a-z])|robustness|correct")

# A column with one of these words in its name measures something other than robustness.
_OTHER_METRIC_WORDS = {
    *("rank", "ranking", "position", "auc", "auroc", "precision", "recall", "f1", "mcc"),
    *("time", "latency", "runtime", "seconds", "sec", "ms", "minutes", "hours", "days", "speed"),
    *("param", "params", "parameters", "flops", "gflops", "size", "memory", "cost", "gpu"),
    *("epoch", "epochs", "train", "trained", "training", "year", "seed", "index", "passes"),
    *("std", "stdev", "stderr", "sd", "se", "ci", "total", "loss", "ece", "top5"),
    *("gap", "drop", "delta", "diff", "throughput", "queries", "confidence", "fpr"),
    *("batch", "resolution", "gpus", "macs", "fps", "citations", "stars", "acr", "improvement"),
    *("sparsity", "pruned", "threshold", "temperature"),
}
# These count only as a whole name: "CW, kappa=0" is an attack.
_OTHER_METRIC_NAMES = {
    "kappa",
    "specificity",
    "sensitivity",
    "brier",
    "nll",
    "perplexity",
    "support",
}
_DISTORTION_WORDS = {
    "distance",
    "dist",
    "distortion",
    "norm",
    "magnitude",
    "psnr",
    "ssim",
    "lpips",
    "mse",
}
_DISTORTION_WORDS |= {"perturbation", "pert", "perturbed"}
_AGGREGATE_WORDS = {"mean", "avg", "average", "median", "max", "min", "used"}
_RATE_WORDS = {"acc", "accuracy", "robust", "robustness", "error", "err", "asr", "rate", "attacks"}
NORM_NAMES = {"l0", "l1", "l2", "linf", "l", "lp", "ℓ0", "ℓ1", "ℓ2", "ℓinf", "ℓ"}
_HYPERPARAMETER_NAMES = {
    "",
    "id",
    "no",
    "n",
    "pos",
    "place",
    "depth",
    "width",
    "layers",
    "lr",
    "iters",
}
_HYPERPARAMETER_NAMES |= {
    "alpha",
    "beta",
    "gamma",
    "lambda",
    "sigma",
    "tau",
    *"αβγδλστ",
    "step",
    "count",
}
_NON_RATE_NAMES = (
    _OTHER_METRIC_NAMES
    | _HYPERPARAMETER_NAMES
    | CONDITION_NAMES
    | SAMPLE_ID_NAMES
    | TEST_SIZE_NAMES
)
# In "Square, 5000 queries" and "PGD, step size 2" such a word only describes the attack.
_ATTACK_PARAMETER_PATTERN = re.compile(
    r"[ (]\d+k? (queries|epochs)|(size|queries|norm|seed) ?[=:]? ?\d|\([lℓ]\S+[ -]norm\)"
    r"|universal (adversarial )?perturbation|time[ _-]?(warp|shift|stretch|mask)"
    r"|(word|char|pixel|point|frame)[ _-]?drop",
    re.IGNORECASE,
)


def _tokenize_header(name: str) -> set[str]:
    """Return the words of `name`, both split at case changes ("TrainTime") and not ("mCE")."""
    return tokenize_name(name) | tokenize_name(name.casefold())


def infer_polarity(name: str) -> Polarity | None:
    """Return the polarity that the words or the down arrow in the header `name` imply, if any."""
    return infer_polarity_from_words(name) or ("error" if "↓" in name else None)


def infer_polarity_from_words(name: str) -> Polarity | None:
    """Return the polarity that the words in `name` imply, ignoring arrows."""
    name = _MISS_PREFIX.sub("mis", name)  # "Miss-spelling" is an attack
    text, words = name.casefold(), _tokenize_header(name)
    if "success" in words and words & {"defense", "defence"}:
        return "accuracy"
    if _ERROR_PATTERN.search(text) or words & _SUCCESS_WORDS:
        return "error"
    if _ACCURACY_PATTERN.search(text):
        return "accuracy"
    return "error" if words & _EVASION_WORDS else None


def infer_title_polarities(title: str) -> set[Polarity]:
    """Return the polarities consistent with `title`, which may mention errors for other reasons."""
    text = re.sub("standard error|error bar", "", _MISS_PREFIX.sub("mis", title).casefold())
    words = tokenize_name(text)
    if not _ERROR_PATTERN.search(text) and not words & _SUCCESS_WORDS:
        return {"accuracy"}
    is_rate = words & {"rate", "rates", "asr", "mce"} and not _ACCURACY_PATTERN.search(text)
    is_error_rate = is_rate and infer_polarity_from_words(text) == "error"
    return {"error"} if is_error_rate else {"error", "accuracy"}


def is_clean_name(name: str) -> bool:
    """Return whether `name` can denote the clean rate, as "natural" or a bare "accuracy" can."""
    return bool(_CLEAN_PATTERN.fullmatch(normalize_name(name)))


def has_unattacked_word(name: str) -> bool:
    """Return whether `name` states that there is no attack, which a bare "accuracy" does not."""
    return bool(re.search(_UNATTACKED_WORDS, normalize_name(name)))


def may_be_clean_name(name: str, is_first_rate: bool) -> bool:
    """Return whether `name` is weak evidence of the clean rate: enough only for a hint."""
    if is_first_rate and normalize_name(name) in _CLEAN_INITIALS:
        return True
    has_clean_word = tokenize_name(name) & {"clean", "baseline"} and not is_other_metric_name(name)
    return bool(has_clean_word or _ZERO_STRENGTH_PATTERN.search(name))


def is_measure_name(name: str) -> bool:
    """Return whether `name` is a rate, such as "robust accuracy", that names no model or attack."""
    return bool(_MEASURE_PATTERN.fullmatch(normalize_name(name)))


def is_strength_value(name: str) -> bool:
    """Return whether `name` is a strength, such as "30", "eps=2" or "high", and not an attack."""
    stem = normalize_name(re.sub(r"\d", "", name))
    return stem in STRENGTH_NAMES or stem in {"", "low", "medium", "high", "weak", "strong"}


def is_known_attack(name: str) -> bool:
    return bool(_KNOWN_ATTACK_PATTERN.fullmatch(normalize_name(name)))


def is_metric_only(name: str) -> bool:
    """Return whether `name` is a metric or an average, such as "time (s)", and so not a model."""
    words = tokenize_name(name) - {"s", "macro", "micro", "num"}
    metrics = (_OTHER_METRIC_WORDS | _DISTORTION_WORDS | _AGGREGATE_WORDS) - {
        "train",
        "trained",
        "training",
        "pruned",
    }
    return bool(words) and words <= metrics and not re.search(r"\b\d", name)


def has_setting_word(name: str) -> bool:
    """Return whether `name` has a model or hyperparameter word, as "weight decay" does."""
    return bool(
        tokenize_name(name) & (MODEL_NAMES | _HYPERPARAMETER_NAMES | {"version", "decay", "weight"})
    )


def is_other_metric_name(name: str) -> bool:
    """Return whether `name` denotes a setting, or a metric that is not an accuracy or an error."""
    name = re.sub(r"(?i)top\W5", "top5", _ATTACK_PARAMETER_PATTERN.sub(" setting ", name))
    words = tokenize_name(name)
    if normalize_name(name) in _NON_RATE_NAMES or _tokenize_header(name) & _OTHER_METRIC_WORDS:
        return True
    if (
        words & _AGGREGATE_WORDS
        and words <= _AGGREGATE_WORDS | _RATE_WORDS | NORM_NAMES | STRENGTH_NAMES
    ):
        return True  # but "PGD mean" is an attack
    return bool(words & _DISTORTION_WORDS) and infer_polarity_from_words(name) is None
