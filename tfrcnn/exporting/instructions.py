"""The shell commands that serve an export and call it."""

import os
import shlex

from tfrcnn.inference import export_layout

MODEL_NAME = "detector"
SERVER_IMAGE = "tensorflow/serving:2.22.0"
SERVER_URL = f"http://localhost:8501/v1/models/{MODEL_NAME}"
CONTAINER_BASE_DIRECTORY = f"/models/{MODEL_NAME}"

type Sections = dict[str, list[list[str]]]  # commands, by heading


def format_instructions(version_directory: str, device: str, xla: bool = False) -> str:
    """Returns the commands to run next, for a version that `tfrcnn.export` wrote."""
    if export_layout.get_export_format(version_directory) == "saved_model":
        sections = _list_tf_serving_commands(version_directory, device, xla)
    else:
        base_directory = os.path.dirname(version_directory)
        sections = {
            "Run it with": [["tfrcnn", "detect", "--model", version_directory, "photo.jpg"]],
            "Serve it with (TF Serving needs --format saved_model)": [
                ["tfrcnn", "serve", "--model", base_directory]
            ],
        }
    return "\n".join(
        "\n  ".join([f"\n{heading}:", *map(shlex.join, commands)])
        for heading, commands in sections.items()
    )


def _list_tf_serving_commands(version_directory: str, device: str, xla: bool) -> Sections:
    is_remote = "://" in version_directory
    if not is_remote:
        version_directory = os.path.abspath(version_directory)  # TF Serving requires it
    base_directory, version_name = os.path.split(version_directory)

    server = ["tensorflow_model_server", "--rest_api_port=8501", f"--model_name={MODEL_NAME}"]
    server += [f"--model_base_path={base_directory}"]
    server += ["--xla_gpu_compilation_enabled=true"] * xla
    detect = ["tfrcnn", "detect", "--model", SERVER_URL, "photo.jpg"]
    if is_remote:
        return {"Serve it with": [server], "Then send a request": [detect]}

    docker = ["docker", "run", "--rm", "-p", "127.0.0.1:8500:8500", "-p", "127.0.0.1:8501:8501"]
    docker += ["-v", f"{base_directory}:{CONTAINER_BASE_DIRECTORY}:ro"]
    docker += ["-e", f"MODEL_NAME={MODEL_NAME}"]
    if device == "gpu":
        docker += ["--gpus", "all", f"{SERVER_IMAGE}-gpu"]
    else:
        docker += ["-e", "TF_ENABLE_ONEDNN_OPTS=1", SERVER_IMAGE]
    docker += ["--xla_gpu_compilation_enabled=true"] * xla
    embedded_server = ["tfrcnn", "serve", "--model", base_directory]
    sample_request = os.path.join(version_directory, export_layout.SAMPLE_REQUEST)
    curl = ["curl", "-d", f"@{sample_request}", f"{SERVER_URL}:predict"]
    batching_file = f"{CONTAINER_BASE_DIRECTORY}/{version_name}/{export_layout.BATCHING}"
    return {
        "Serve it with one of": [docker, server, embedded_server],
        "Then send a request": [curl, detect],
        "For batching, append to the docker command": [
            ["--enable_batching", f"--batching_parameters_file={batching_file}"]
        ],
    }
