"""A model that someone else trained and exported, as a [[row]]: python -m benchmarks.trained_model

Downloads Xenova/all-MiniLM-L6-v2 (Apache-2.0, 90 MB) from Hugging Face. Exits 1 unless it matches onnxruntime.
"""

from benchmarks.clone import Edit, scratch_clone

SETTINGS = """\
[[row]]
name = "minilm"
model = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
sha256 = "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e"
batch = 2
input_shapes = { input_ids = [2, 128], attention_mask = [2, 128], token_type_ids = [2, 128] }
"""

if __name__ == "__main__":
    with scratch_clone() as clone:
        (row,) = clone.compare(clone.commit(Edit("pacebot.toml", "", SETTINGS))).result["rows"]
        print(clone.log.read_text(), f"Error {row['accuracy_error']}, limit {row['gate']['tolerance']}", sep="\n")
    raise SystemExit(row["accuracy"] != "passed")
