from harness import JOBS, holder_at, record

JOB = JOBS / "torch_modules.py"


def shapes_by_module(holder, in_backward):
    groups = (group for group in holder["groups"] if group["shape"] and bool(group["autograd_node"]) == in_backward)
    return {group["module"]: sorted(group["shape"]) for group in groups if group["bytes"] < 4 << 20}


def test_modules_name_forward_and_backward_allocations(tmp_path, torch):
    holders = record(tmp_path, torch, JOB, env={"WHYOOM_MODULES": "1"}).report("--at", "end")["holders"]
    expand = holder_at(holders, JOB, "expand")
    assert shapes_by_module(expand, False) == {"blocks.first.expand": [256, 1024], "blocks.second.expand": [512, 1024]}
    gradients = {"blocks.first.expand": [64, 256], "blocks.second.expand": [64, 512]}
    assert shapes_by_module(expand, True) == gradients
    assert shapes_by_module(holder_at(holders, JOB, "shrink"), True) == {
        name.replace("expand", "shrink"): shape for name, shape in gradients.items()
    }
