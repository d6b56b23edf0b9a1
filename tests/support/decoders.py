"""Writes tiny language models in the forms of onnxruntime-genai and Optimum, and runs such models on onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

VOCABULARY, HEADS, KV_HEADS, DEPTH, LAYERS, CONTEXT = 48, 4, 2, 16, 2, 64
WIDTH = HEADS * DEPTH
PASTS = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]

HEADER = '<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>'
IN_PLACE_START = """
    x0 = Gather(words, input_ids) count = ReduceSum(attention_mask, one) last = Sub(count, one)
    seqlens = Cast<to=6>(last) mask_shape = Shape(attention_mask) total = Gather(mask_shape, second)
    total32 = Cast<to=6>(total)
"""
IN_PLACE_ATTENTION = """
    a#, "present.#.key", "present.#.value" =
        com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
        q#, k#, v#, "past_key_values.#.key", "past_key_values.#.value", seqlens, total32, cos, sin)
"""
GROWING_START = """
    past_shape = Shape("past_key_values.0.key") past = Gather(past_shape, third)
    mask_shape = Shape(attention_mask) total = Gather(mask_shape, second)
    rows = Range(past, total, second) column = Unsqueeze(rows, one) keys = Range(first, total, second)
    age = Sub(column, keys) earlier = GreaterOrEqual(age, first) recent = Less(age, window) near = And(earlier, recent)
    real = Cast<to=9>(attention_mask) padding = Unsqueeze(real, middle) seen = And(near, padding)
    mask = Where(seen, nothing, lowest)
    word = Gather(words, input_ids) place = Gather(places, position_ids) x0 = Add(word, place)
"""
GROWING_ATTENTION = """
    qs# = Reshape(q#, split) qh# = Transpose<perm=[0,2,1,3]>(qs#) ks# = Reshape(k#, split) vs# = Reshape(v#, split)
    kh# = Transpose<perm=[0,2,1,3]>(ks#) "present.#.key" = Concat<axis=-2>("past_key_values.#.key", kh#)
    vh# = Transpose<perm=[0,2,1,3]>(vs#) "present.#.value" = Concat<axis=-2>("past_key_values.#.value", vh#)
    ku# = Unsqueeze("present.#.key", two) ke# = Expand(ku#, twice) kr# = Reshape(ke#, all_heads)
    vu# = Unsqueeze("present.#.value", two) ve# = Expand(vu#, twice) vr# = Reshape(ve#, all_heads)
    kt# = Transpose<perm=[0,1,3,2]>(kr#) km# = Mul(kt#, half) raw# = MatMul(qh#, km#) scaled# = Mul(raw#, half)
    scores# = Add(scaled#, mask) soft# = Softmax(scores#) nan# = IsNaN(soft#) weights# = Where(nan#, nothing, soft#)
    mix# = MatMul(weights#, vr#) turned# = Transpose<perm=[0,2,1,3]>(mix#) a# = Reshape(turned#, joined)
"""
LAYER = """
    q# = MatMul(x#, wq#) k# = MatMul(x#, wk#) v# = MatMul(x#, wv#) {} o# = MatMul(a#, wo#) x{} = Add(x#, o#)
"""


def write_decoder(path, form, edits=(), **constants):
    """`form` is "genai", "optimum" or "merged". Each of the `edits` replaces some of the model's text."""
    start, attention = (IN_PLACE_START, IN_PLACE_ATTENTION) if form == "genai" else (GROWING_START, GROWING_ATTENTION)
    body = start + "".join(LAYER.format(attention, n + 1).replace("#", str(n)) for n in range(LAYERS))
    body += f"logits = MatMul(x{LAYERS}, head)"
    inputs = ["int64[batch, tokens] input_ids", "int64[batch, total_tokens] attention_mask"]
    inputs += ["int64[batch, tokens] position_ids"] * (form != "genai") + ["bool[1] use_cache_branch"] * (
        form == "merged"
    )
    depth, declared = DEPTH, ""
    if form == "genai":
        depth, declared = "kv_cache_dim", f"<{', '.join(f'float[batch, tokens, {WIDTH}] a{n}' for n in range(LAYERS))}>"
    inputs += [f'float[batch, {KV_HEADS}, past_tokens, {depth}] "past_key_values.{name}"' for name in PASTS]
    names = ["logits", *(f'"present.{name}"' for name in PASTS)]
    outputs = ", ".join(f"float[{'?, ?, ?' if name == 'logits' else '?, ?, ?, ?'}] {name}" for name in names)
    if form == "merged":
        branch = f"({outputs}) {{ {body} }}".replace("present.", "inner.").replace("logits", "inner_logits")
        branches = f"then_branch = later () => {branch}, else_branch = first_step () => {branch}"
        body = f"{', '.join(names)} = If(use_cache_branch) <{branches}>"
    text = f"{HEADER} g ({', '.join(inputs)}) => ({outputs}) {declared} {{ {body} }}"
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    model = onnx.parser.parse_model(text)
    for graph in (model.graph, *(x.g for node in model.graph.node for x in node.attribute)):
        for node in graph.node:
            node.name = node.output[0]
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in (_constants() | constants).items()
    )
    onnx.save(model, path)
    return path


def _constants():
    rng, angles = np.random.default_rng(0), np.arange(CONTEXT)[:, None] * 0.5 ** np.arange(DEPTH // 2)
    columns = {"wq": WIDTH, "wk": KV_HEADS * DEPTH, "wv": KV_HEADS * DEPTH, "wo": WIDTH}
    floats = {
        f"{name}{n}": rng.standard_normal((WIDTH, size)) / 6 for name, size in columns.items() for n in range(LAYERS)
    }
    tables = {"words": (VOCABULARY, WIDTH), "places": (CONTEXT, WIDTH), "head": (WIDTH, VOCABULARY)}
    floats |= {name: rng.standard_normal(shape) / 2 for name, shape in tables.items()}
    floats |= {"cos": np.cos(angles), "sin": np.sin(angles), "half": 0.5, "nothing": 0, "lowest": -3e38}
    integers = {"first": 0, "second": 1, "third": 2, "one": [1], "two": [2], "middle": [1, 2], "window": CONTEXT}
    shapes = {"split": [0, 0, -1, DEPTH], "twice": [2, 1, 1], "all_heads": [0, HEADS, -1, DEPTH], "joined": [0, 0, -1]}
    return {name: np.float32(x) for name, x in floats.items()} | integers | shapes


class Reference:
    """Runs a decoder on onnxruntime with a cache that grows, as its exporter meant it to run."""

    def __init__(self, path, depth=DEPTH):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        self._session = onnxruntime.InferenceSession(path, options)
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        self._pasts = [name for name in self._inputs if name.startswith("past_key_values")]
        self._depth = depth
        self.reset()

    def reset(self):
        shapes = {name: self._inputs[name].shape for name in self._pasts}
        self._cache = {name: np.zeros((1, shape[1], 0, self._depth), np.float32) for name, shape in shapes.items()}

    def feed(self, tokens):
        """Returns the logits after each of the tokens."""
        start = self._cache[self._pasts[0]].shape[2]
        given = self._cache | {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, start + len(tokens)), np.int64),
            "position_ids": start + np.arange(len(tokens))[None],
            "use_cache_branch": np.array([start > 0]),
        }
        presents = [name.replace("past_key_values", "present") for name in self._pasts]
        logits, *cache = self._session.run(["logits", *presents], {name: given[name] for name in self._inputs})
        self._cache = dict(zip(self._pasts, cache, strict=True))
        return logits[0]

    def greedy(self, prompt, count):
        self.reset()
        tokens = []
        for _ in range(count):
            tokens.append(int(self.feed(tokens[-1:] or prompt)[-1].argmax()))
        return tokens
