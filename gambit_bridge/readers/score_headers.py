"""Evidence from a column's header about its role in a table of scores."""

import re

from gambit_bridge.tables.table import normalize_name, tokenize_name


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


STANDARD_LABEL_NAMES = _parse_words(
    "label labels ytrue y class target truth groundtruth actual truelabel trueclass"
)
STANDARD_SCORE_NAMES = _parse_words(
    "score scores yscore yprob yproba probability proba prob anomalyscore riskscore"
)
TRUTH_WORDS = _parse_words("true truth actual gt gold real confirmed")

# These patterns apply to a name without case and punctuation.
_SCORE_PATTERN = re.compile(
    "score|probabilit|likelihood|logit|logodds|(proba?s?|preds?|llr)$"
    "|(distance|dist|similarity|risk|confidence|conf|certainty|suspicion|toxicity|margin"
    "|predictions?|predicted|yhat|output|decisionfunction|decisionvalue|reconstructionerror)$"
)
# A detector's output, but also a feature or a request parameter: profit_margin, top_p.
_AMBIGUOUS_SCORE_PATTERN = re.compile("(distance|dist|margin|output|^topp)$")
_METRIC_PATTERN = re.compile(
    "recon[a-z]*(err|error|loss)|outlier|spamicity|mahalanobis|perplexity|^(pvalue|pval)$"
    "|(risk|anomaly|threat|fraud)(index|level|rating)|risk.*score|(default|fraud).*prob"
)
_METRIC_WORDS = _parse_words(
    "mse mae rmse nll ppl entropy energy msp lof softmax sigmoid posterior uncertainty residual "
    "cosine sim similarity conf confidence dist distance"
)
_PREDICTION_PATTERN = re.compile("predict|^y?pred|preds?$|yhat|detected|flagged|classified")
_SCORE_WORDS = _parse_words("p prob probs proba probas pred preds predicted llr")
_PREDICTION_WORDS = _parse_words(
    "pred hat guess inferred estimated output detector alarm alert alerted blocked"
)
_VERDICT_WORDS = _parse_words("verdict decision action result flag block triggered refused")
# With one of these, a number measures something else: prediction_time, credit_score.
_OTHER_QUANTITY_WORDS = _parse_words(
    "count counts n num number length len size tokens chars characters words bytes time timestamp "
    "date latency duration ms seconds age amount price cost km miles id index version threshold "
    "cutoff credit fico readability"
)
_LABEL_WORDS = (
    STANDARD_LABEL_NAMES
    | TRUTH_WORDS
    | _parse_words(
        "lbl classes targets outcome observed obs response category type status flag result "
        "positive annotation ytest member membership ai generated unsafe hate infected vulnerable "
        "malign dga watermarked default defect"
    )
)
_ATTACK_WORDS = _parse_words(
    "attack attacker attacked fraud fraudulent spam phish phishing scam malicious malware spoof "
    "spoofed fake deepfake forged forgery impostor imposter intrusion intruder injection injected "
    "jailbreak adversarial adv poisoned backdoor trojan threat abuse abusive toxic harmful "
    "bot bad illicit illegitimate chargeback"
)
# Detectors also give these names to their own output.
_ANOMALY_WORDS = _parse_words("anomaly anomalous abnormal outlier novelty ood suspicious")
_BENIGN_CLASS_WORDS = _parse_words(
    "benign genuine legit legitimate licit bonafide bona authentic real normal clean safe harmless "
    "innocent honest ham human goodware mated"
)
# The additional words also name features, such as is_verified.
_BENIGN_WORDS = _BENIGN_CLASS_WORDS | _parse_words(
    "good valid ok okay trusted trustworthy authorized authorised verified allowed live alive "
    "original natural nominal inlier healthy same match matched client owner negative"
)
_NEGATION_WORDS = _parse_words("not non no un without free")
# Splits a lowercase compound such as "isfraud" or "nonspam".
_CLASS_COMPOUND = re.compile(
    rf"(?:is|was|has)?(not|non|no|un)?({'|'.join(_ATTACK_WORDS | _ANOMALY_WORDS | _BENIGN_WORDS)})"
    r"(?:s|user|person|label|flag)?\d*"
)


def _split_class_words(name: str) -> set[str]:
    """Return the words of `name`, including the parts of compounds such as "isfraud"."""
    words = tokenize_name(name)
    matches = filter(None, map(_CLASS_COMPOUND.fullmatch, words))
    return words | {part for match in matches for part in match.groups() if part}


def is_score_name(name: str) -> bool:
    stems = {word.rstrip("0123456789") for word in tokenize_name(name)}
    has_score_word = _SCORE_PATTERN.search(normalize_name(name)) or stems & _SCORE_WORDS
    return bool(has_score_word) and not is_other_quantity(name)


def is_ambiguous_score(name: str) -> bool:
    return bool(_AMBIGUOUS_SCORE_PATTERN.search(normalize_name(name)))


def is_detection_metric(name: str) -> bool:
    """Return whether `name` suggests a score, provided that no other column could be the output."""
    key, words = normalize_name(name), tokenize_name(name)
    if _METRIC_PATTERN.search(key):
        return not words & (_OTHER_QUANTITY_WORDS - {"index", "credit"})
    is_class_name = key in _ATTACK_WORDS | _ANOMALY_WORDS
    return is_class_name or (bool(words & _METRIC_WORDS) and not is_other_quantity(name))


def is_other_quantity(name: str) -> bool:
    return bool(tokenize_name(name) & _OTHER_QUANTITY_WORDS)


def is_prediction_name(name: str) -> bool:
    words = tokenize_name(name)
    is_match = words & _PREDICTION_WORDS or _PREDICTION_PATTERN.search(normalize_name(name))
    return bool(is_match) and not words & TRUTH_WORDS


def is_verdict_name(name: str) -> bool:
    return is_prediction_name(name) or bool(tokenize_name(name) & _VERDICT_WORDS)


def is_standard_label(name: str) -> bool:
    return normalize_name(name) in STANDARD_LABEL_NAMES


def is_benign_class(name: str) -> bool:
    """Return whether true or 1 in the column `name` is likely to mark a benign event."""
    words = _split_class_words(name)
    if "y" in words and words <= {"y", "real", "valid", "original"}:
        return False  # y_valid is the validation set's target
    if words & _NEGATION_WORDS:
        return bool(words & (_ATTACK_WORDS | _ANOMALY_WORDS))
    # In speaker verification the target is the genuine speaker.
    if "target" in words and words & {"speaker", "spk", "trial", "user"}:
        return True
    return bool(words & _BENIGN_WORDS) or normalize_name(name) in ("istarget", "indistribution")


def is_true_class(name: str) -> bool:
    """Return whether `name` states a class, in words that a detector's own flag rarely has."""
    words = _split_class_words(name)
    class_words = _ATTACK_WORDS | _BENIGN_CLASS_WORDS | STANDARD_LABEL_NAMES | TRUTH_WORDS
    # Any other word may make it a feature, as in bad_login or human_reviewed.
    qualifiers = _NEGATION_WORDS | {"is", "was", "ground", "prompt", "fide"}
    other_words = words - class_words - qualifiers
    return bool(words & class_words) and all(map(_CLASS_COMPOUND.fullmatch, other_words))


def is_possible_label(name: str) -> bool:
    class_words = _LABEL_WORDS | _ATTACK_WORDS | _ANOMALY_WORDS | _BENIGN_WORDS
    return bool(_split_class_words(name) & class_words) or is_benign_class(name)
