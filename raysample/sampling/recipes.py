"""What the recipes over a graph have in common."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from raysample.sampling.around_links import LinkRecipe
from raysample.sampling.around_nodes import NodeRecipe
from raysample.sampling.attributes import Attributes
from raysample.sampling.block import Block, Group
from raysample.sampling.views import ViewRecipe, of_view, with_suffix
from raysample.store.schema import Direction

GraphRecipe: TypeAlias = NodeRecipe | LinkRecipe | ViewRecipe


def direction_of(recipe: GraphRecipe) -> Direction:
    return recipe.options.direction if isinstance(recipe, NodeRecipe | LinkRecipe) else "forward"


@dataclass(frozen=True, eq=False)
class WithAttributes:
    """A recipe whose samples carry their attributes. One whose name a sample has is left out."""

    recipe: GraphRecipe
    attributes: Attributes

    def sample(self, group: Group, narrow: bool = False) -> Block:
        block = self.recipe.sample(group, narrow)
        if not isinstance(self.recipe, ViewRecipe):
            return block | self.attributes.read(block) | block
        read: Block = {}
        for n, view in enumerate(self.recipe.views.at(int(group.epochs[0]))):
            attributes = replace(self.attributes, augmentation=view)
            read |= with_suffix(attributes.read(of_view(block, n)), n)
        return block | read | block

    def identity(self) -> dict[str, str]:
        return self.recipe.identity()
