"""The kinds of dataset that are known: what their classes are called, and the quickest way to their images.

No library is imported for this. A dataset is told by its type's name, or by what it has.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from patchwhite._arrays import is_tensor
from patchwhite._errors import PatchwhiteError
from patchwhite._inputs.columns import Columns, image_column, label_column
from patchwhite._inputs.datasets import is_path, is_single
from patchwhite._inputs.labels import ClassNames, distinct_names


class Stacked(NamedTuple):
    """Images in one tensor, with their labels in another."""

    images: Any
    labels: list[Any]


def _itself(dataset: Any, columns: Columns) -> Any:
    return dataset


def _own_classes(dataset: Any, columns: Columns) -> Iterable[object]:
    """As torchvision has them. After a `target_transform`, the labels are no longer places among those."""
    classes = getattr(dataset, "classes", ())
    return classes if isinstance(classes, list | tuple) and not getattr(dataset, "target_transform", None) else ()


def _own_files(dataset: Any) -> list[Any]:
    """As torchvision's `DatasetFolder` has them."""
    samples = getattr(dataset, "samples", None)
    if not (isinstance(samples, list) and all(isinstance(each, tuple) and is_path(each[0]) for each in samples)):
        return []
    return [each[0] for each in samples]


class Adapter(NamedTuple):
    recognizes: Callable[[Any], bool]
    items: Callable[[Any, Columns], Any] = _itself
    """Gives what to read in the dataset's place: a list, a dataset, a stream or `Stacked`."""
    classes: Callable[[Any, Columns], Iterable[object]] = _own_classes
    files: Callable[[Any], list[Any]] = _own_files
    """Gives the path behind each of its items, if it tells those."""


def items_of(inputs: Any, columns: Columns) -> Any:
    return _adapter_for(inputs).items(inputs, columns)


def classes_of(inputs: Any, columns: Columns) -> ClassNames:
    """The names that an input's labels are places among; none if it has no such names."""
    return distinct_names(_adapter_for(inputs).classes(inputs, columns)) if columns.with_labels else ()


def files_of(inputs: Any) -> list[Any]:
    """The paths that a dataset loads its items from; none if it does not tell them."""
    return _adapter_for(inputs).files(inputs)


def _adapter_for(inputs: Any) -> Adapter:
    return next(adapter for adapter in ADAPTERS if adapter.recognizes(inputs))


def _is_called(name: str) -> Callable[[Any], bool]:
    """A subclass does not count, since it may give other items."""
    return lambda dataset: type(dataset).__name__ == name


def _is_column_of_paths(inputs: Any) -> bool:
    return getattr(inputs, "ndim", 0) == 1 and not is_tensor(inputs) and len(inputs) > 0 and is_path(next(iter(inputs)))


def _is_hugging_face(dataset: Any) -> bool:
    return isinstance(getattr(dataset, "features", None), Mapping) and hasattr(dataset, "cast_column")


def _hugging_face_items(dataset: Any, columns: Columns) -> Any:
    """The same with its images left encoded, unless it converts them."""
    column = image_column(tuple(dataset.features), columns) if _has_no_format(dataset) else None
    if getattr(dataset.features.get(column), "mode", "") is None:
        return dataset.cast_column(column, type(dataset.features[column])(decode=False))
    return dataset


def _has_no_format(dataset: Any) -> bool:
    return getattr(dataset, "format", {}).get("type") is None


def _hugging_face_classes(dataset: Any, columns: Columns) -> Iterable[object]:
    return getattr(dataset.features.get(label_column(tuple(dataset.features), columns)), "names", ())


def _image_folder_items(dataset: Any, columns: Columns) -> Any:
    """Its files, unless it does more than open them."""
    only_opens = getattr(dataset.loader, "__name__", "") == "default_loader"
    return dataset.samples if only_opens and not (dataset.transform or dataset.target_transform) else dataset


def _tensor_items(dataset: Any, columns: Columns) -> Stacked:
    images, *others = dataset.tensors
    return Stacked(images, others[0].tolist() if others and columns.takes_bare_labels else [])


def _concatenated_items(dataset: Any, columns: Columns) -> Any:
    """Its parts one by one, if each numbers its classes in its own way."""
    return list(dataset.datasets) if len(_class_lists(dataset, columns)) > 1 else dataset


def _concatenated_classes(dataset: Any, columns: Columns) -> Iterable[object]:
    class_lists = _class_lists(dataset, columns)
    return class_lists.pop() if len(class_lists) == 1 else ()


def _class_lists(concatenated: Any, columns: Columns) -> set[ClassNames]:
    return {classes_of(part, columns) for part in concatenated.datasets}


def _wrapped_classes(wrapper: Any, columns: Columns) -> Iterable[object]:
    """Those of a `Subset`, a `DataLoader` or the like: its own, or else its dataset's."""
    inner = wrapper.dataset
    if _is_called("ConcatDataset")(inner) and len(_class_lists(inner, columns) - {()}) > 1:
        raise PatchwhiteError(
            f"this {type(wrapper).__name__} mixes datasets that number their classes differently: "
            "give a list with one for each of them"
        )
    return _own_classes(wrapper, columns) or classes_of(inner, columns)


def _concatenated_files(dataset: Any) -> list[Any]:
    parts = list(map(files_of, dataset.datasets))
    return list(chain.from_iterable(parts)) if all(parts) else []


def _subset_files(subset: Any) -> list[Any]:
    files = files_of(subset.dataset)
    return [files[index] for index in subset.indices] if files else []


def _is_unordered(inputs: Any) -> bool:
    return isinstance(inputs, Collection) and not hasattr(inputs, "__getitem__")


ADAPTERS = (
    Adapter(_is_column_of_paths, lambda column, _: list(column)),
    Adapter(is_single, lambda image, _: [image], lambda image, _: ()),
    Adapter(_is_hugging_face, _hugging_face_items, _hugging_face_classes),
    Adapter(_is_called("ImageFolder"), _image_folder_items),
    Adapter(_is_called("TensorDataset"), _tensor_items),
    Adapter(_is_called("ConcatDataset"), _concatenated_items, _concatenated_classes, _concatenated_files),
    Adapter(_is_called("Subset"), classes=_wrapped_classes, files=_subset_files),
    Adapter(lambda wrapper: getattr(wrapper, "dataset", None) is not None, classes=_wrapped_classes),
    Adapter(_is_unordered, lambda collection, _: list(collection)),
    Adapter(lambda anything: True),
)
