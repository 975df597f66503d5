"""A hook of mkdocs: the example configs, which pages link to outside docs/, become part of the site."""

from pathlib import Path

from mkdocs.structure.files import File


def on_files(files, config):
    for path in sorted(Path(config.config_file_path).parent.glob("configs/*.yaml")):
        files.append(File.generated(config, f"configs/{path.name}", abs_src_path=str(path)))


def on_page_markdown(markdown, **_):
    return markdown.replace("](../configs/", "](configs/")
