import subprocess
import sys
from pathlib import Path

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_generated_requests_get_documented_answers(start_node, tmp_path):
    node = start_node(role="api")  # with no owner, none of the generated endpoints is ever called
    node.park("billing")
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{node.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {node.token}", "--checks", CHECKS),
        *("--phases", "examples,fuzzing", "--max-examples", "3", "--seed", "1", "--no-shrink"),
        *("--suppress-health-check", "all", "--generation-database", "none", "--no-color"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, "\n".join(line[:300] for line in done.stdout.splitlines()) + done.stderr
