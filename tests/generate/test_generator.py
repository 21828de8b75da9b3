import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from surround.bench.sampling import sample_plainly
from surround.data.clips import Draw
from surround.data.nuscenes import NuScenes
from surround.engine.config import load_config
from surround.engine.parts import bind
from surround.errors import InputError
from surround.generate.control import read_at
from surround.generate.film import imagine
from surround.generate.library import Library
from surround.generate.runs import GeneratorRun
from surround.generate.sampler import Sampler
from surround.generate.samples import _motion, ego_words
from surround.generate.scenes import Scenes, neighbours
from surround.generate.settings import Sampling, Settings
from surround.generate.task import GenerationTask
from surround.geometry import Pose
from tests.small import ring_of_cameras

SIZE = (32, 64)
SMALL_SD = {
    "image_size": (64, 64),
    "model.unet": dict(block_out_channels=(32, 32, 32, 32), layers_per_block=1, norm_num_groups=8),
    "model.codec.options": dict(
        block_out_channels=(8, 8, 8, 8), layers_per_block=1, norm_num_groups=4
    ),
    "model.text.options": dict(
        hidden_size=24,
        intermediate_size=16,
        num_hidden_layers=1,
        vocab_size=600,
        bos_token_id=0,
        eos_token_id=1,
    ),
}


@pytest.fixture(scope="module")
def library(trials, towns):
    return Library(NuScenes(towns, split="val"), trials / "layouts", SIZE)


def settings_of(name, **overrides):
    return bind(Settings, load_config(name, {"image_size": SIZE} | overrides))


def awake(name="tiny_diffusion", **overrides):
    """With what starts at zero made random, so that every path carries something."""
    model = settings_of(name, **overrides).build_model().requires_grad_(False)
    for values in model.parameters():
        if not values.any():
            values.normal_(std=0.05)
    return model


def test_neighbours_come_from_the_rig_in_any_order():
    cameras = ring_of_cameras()
    names = [camera.name for camera in cameras]
    for order in ([0, 1, 2, 3, 4, 5], [3, 0, 5, 2, 4, 1]):
        ring = neighbours([cameras[i] for i in order])
        assert [names[order[n]] for n in ring[order.index(0)]] == [
            "CAM_FRONT_LEFT",
            "CAM_FRONT_RIGHT",
        ]
        assert np.array_equal(ring[ring[:, 0], 1], range(6))
    assert neighbours([cameras[0], cameras[3]]).tolist() == [[0, 0], [1, 1]]


def test_a_clip_attends_to_its_key_frame_and_the_frame_before(library):
    views = [library.views(i, 0)[0] for i in range(3)]
    images = [library.images(i, [view])[0] for i, view in enumerate(views)]
    clip = Scenes.through_time(views, "", images[0])
    assert Scenes.join([clip, clip]).sources.tolist() == [
        [0, 0],
        [0, 0],
        [0, 1],
        [3, 3],
        [3, 3],
        [3, 4],
    ]
    seen, carried = clip.places[1, ..., 0].isfinite(), read_at(clip.key, clip.places)[1]
    errors = [
        (x - torch.tensor(images[1])).abs()[seen].mean() for x in (carried, clip.key[1].float())
    ]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize(("consistency", "brush"), [(True, 0), (True, 8), (False, 8)])
def test_views_exchange_through_attention_and_convolution_alone(library, consistency, brush):
    model = awake(**{"model.consistency": consistency, "model.brush": brush})
    for block in model.inflation.after_blocks:
        block.along.weight.zero_()
    noisy = torch.randn(6, 48, 8, 16, requires_grad=True)
    said = model(
        noisy, torch.tensor(500), model.conditions(Scenes.across_views(library.views(0), ""))
    )
    assert (torch.autograd.grad(said[0].sum(), noisy)[0][1:].abs().sum() > 0) == consistency


def test_batched_sampling_equals_the_plain_loop_and_heeds_each_input(library):
    sampler, scenes = Sampler(awake(), Sampling(2)), Scenes.across_views(library.views(0), "Dusk.")
    made = sampler.sample(scenes, 0).astype(int)
    assert np.abs(made - sample_plainly(sampler, scenes)).max() <= 1
    guided = Sampler(sampler.model, Sampling(2, 3.0)).sample(scenes, 0)
    changes = dict(
        prompts=["Sunset."] * 6, pictures=scenes.pictures.flip(2), guide=scenes.guide + 255
    )
    others = [sampler.sample(replace(scenes, **{key: value}), 0) for key, value in changes.items()]
    assert all(
        np.abs(made - other).mean() > 0.05 for other in (guided, sampler.sample(scenes, 1), *others)
    )


def test_a_turn_to_the_left_is_called_so():
    after = Pose.from_yaw(1.0) @ Pose.from_yaw(0.2, (3, 0.3, 0))
    assert ego_words(*_motion(Pose.from_yaw(1.0), after)) == "turn left"
    assert ego_words(*_motion(after, Pose.from_yaw(1.0))) == "turn right"


@pytest.mark.parametrize("steps", [6, 7, 61])
def test_any_number_of_steps_leaves_no_noise(library, steps):
    model = awake()
    model.forward = lambda noisy, *_: torch.full_like(noisy, 0.2)
    assert (
        Sampler(model, Sampling(steps)).sample(Scenes.across_views(library.views(0), ""), 0) == 153
    ).all()


def test_the_future_heeds_each_of_its_two_texts(library):
    sampler = Sampler(awake("tiny_diffusion_future", **{"model.frames": 2}), Sampling(1))
    usual, *others = (
        imagine(sampler, library, 0, *words)
        for words in [("go straight", ""), ("turn left", ""), ("go straight", "A car brakes.")]
    )
    for other in others:
        assert np.array_equal(other[0], usual[0]) and (other[1] != usual[1]).any()


def test_the_consistency_loss_trains_the_generator_and_not_its_critic(trials, towns):
    places = {"data_root": str(towns), "data.layouts": str(trials / "layouts"), "model.frames": 2}
    task = GenerationTask(settings_of("tiny_diffusion_future", **places), trials)
    batch = task.make([Draw(0), Draw(3)])
    terms = task(batch)

    def reached(term):
        named = dict(task.model.named_parameters())
        grads = torch.autograd.grad(
            terms[term], list(named.values()), retain_graph=True, allow_unused=True
        )
        return {
            name.split(".")[0] for name, grad in zip(named, grads, strict=True) if grad is not None
        }

    assert reached("pose") == {"pose"} and "pose" not in reached("consistency") >= {"unet"}
    assert all("future" in reached(term) for term in ("motion", "concept", "flow"))
    sum(terms.values()).backward()
    assert all(x.grad is not None for x in task.parameters())  # as DDP requires
    # With the true motion, flat ground alone says where the road was.
    imagined, _ = task.model.future(batch.scenes, batch.intents, task.model.text, batch.outcomes)
    is_road = (batch.scenes.semantics == 11) & batch.scenes.places[..., 0].isfinite()
    assert (imagined.places - batch.scenes.places)[1::2][is_road[1::2]].abs().median() < 1


@pytest.fixture(scope="module")
def stable_diffusion(tmp_path_factory):
    """A small one with random weights, saved by diffusers' own pipeline."""
    from diffusers import StableDiffusionPipeline
    from transformers import CLIPTokenizer

    folder = tmp_path_factory.mktemp("sd")
    parts = settings_of("drivingdiffusion", **SMALL_SD).build_model()
    letters = [chr(n) for n in range(97, 123)]
    words = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{x}</w>" for x in letters)]
    tokenizer = CLIPTokenizer(
        vocab={word: n for n, word in enumerate(words)}, merges=[], model_max_length=77
    )
    unet = type(parts.unet).from_config(parts.unet.config)
    pipeline = StableDiffusionPipeline(
        parts.codec.vae, parts.text.clip, tokenizer, unet, parts.scheduler, None, None, None, False
    )
    pipeline.save_pretrained(folder)
    return folder, pipeline


@pytest.mark.parametrize("name", ["drivingdiffusion", "drivingdiffusion_video"])
@torch.no_grad()
def test_inflating_stable_diffusion_leaves_each_image_as_it_was(stable_diffusion, library, name):
    folder, pipeline = stable_diffusion
    model = settings_of(name, **SMALL_SD | {"model.pretrained": str(folder)}).build_model().eval()
    model.load_pretrained()
    torch.testing.assert_close(model.codec.vae.state_dict(), pipeline.vae.state_dict())
    scenes = Scenes.across_views(library.views(0), "A wet street")
    scenes = scenes.map(lambda x: x.repeat_interleave(2, 1) if x.shape[1:3] == SIZE else x)
    noisy = torch.randn(6, 4, 8, 8)
    text, _ = pipeline.encode_prompt("A wet street", "cpu", 1, False)
    alone = torch.cat([pipeline.unet(x[None], 300, text).sample for x in noisy])
    torch.testing.assert_close(
        model(noisy, torch.tensor(300), model.conditions(scenes)), alone, atol=1e-4, rtol=0
    )


def test_weights_from_stable_diffusion_train_and_then_need_no_other_file(
    stable_diffusion, towns, tmp_path
):
    folder = shutil.copytree(stable_diffusion[0], tmp_path / "sd")
    own = {"data_root": str(towns), "model.pretrained": str(folder)}
    brief = {"train_cfg": dict(max_iters=2, val_interval=0), "train_dataloader.num_workers": 0}
    options = load_config("drivingdiffusion", SMALL_SD | own | brief)
    GeneratorRun.from_options(tmp_path, options, tmp_path / "run").train()
    config = json.loads((path := folder / "unet/config.json").read_text())
    path.write_text(json.dumps(config | {"attention_head_dim": 4}))
    with pytest.raises(InputError, match="attention_head_dim=4, and the config's has 8"):
        bind(Settings, options).build_model().load_pretrained()
    shutil.rmtree(folder)
    views = Library(NuScenes(towns), tmp_path / "run/layouts", (64, 64)).views(0)
    made = Sampler.load(tmp_path / "run/model.safetensors", 2).sample(
        Scenes.across_views(views, "rain"), 0
    )
    assert made.shape == (6, 64, 64, 3) and made.std() > 1


def test_the_full_config_has_stable_diffusions_published_sizes():
    with torch.device("meta"):
        model = settings_of("drivingdiffusion_future", image_size=(256, 704)).build_model()
    sizes = [
        sum(x.numel() for x in part.parameters()) for part in (model.unet, model.codec, model.text)
    ]
    assert sizes == [859_520_964, 83_653_863, 123_060_480]
