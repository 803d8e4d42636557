#include "compiler/schedule/tile_writer.h"

#include "compiler/schedule/team_writer.h"

namespace kfuse {
namespace {

using code::Block;
using code::constant;
using code::Expression;
using code::sequence;

class TileWriter {
 public:
  TileWriter(const Tiles& tiles, const Form& transposing, Pointers& pointers)
      : tiles_(tiles),
        form_(transposing),
        flat_(transposing.flat()),
        sweeps_(transposing.sweeps(false)),
        pointers_(pointers),
        across_(transposing.cut({tiles.width, Cut::Kind::kAcross}).vectors, sweeps_, pointers, {}),
        along_(transposing.cut({tiles.width}).vectors, sweeps_, pointers, {.held = held()}) {}

  PartCode run() && {
    Block body = find_tile();
    Block loads;
    Block stores;
    for (const int k : flat_.crossing) {
      const Expression tile = numbered("tile", k);
      const Expression element = tile.member("at")(
          tiles_.width > 1 ? Expression("along") * "width" + "e" : "along", "across");
      body += code::Declaration{code::Declaration::Kind::kShared,
                                Expression("Tile").of(flat_.body[k].dtype, "side", "width"),
                                tile->text};
      if (flat_.body[k].kind == Instruction::Kind::kLoad) {
        loads += code::Effect{tile.member("put")("along", "across", across_.hoisted_expression(k))};
        along_.replace_load(k, element);
      } else {
        const Expression vector = tile.member("get")("along", "across");
        stores += across_.store_vector(k, tiles_.width > 1 ? vector : vector[0]);
        along_.replace_store(k, element);
      }
    }
    if (!loads.empty()) body += sequence(across_rows(std::move(loads)), code::Barrier::kBlock);
    // All the loads come first, so that they are in flight together.
    const Sweep& sweep = sweeps_.list.front();
    const auto with_row = [&](Block rest) {
      if (rest.empty()) return rest;
      return along_rows(sequence(along_.once_a_row(sweep.before, {}), std::move(rest)));
    };
    body += sequence(along_.declarations(sweep.along), with_row(along_.loads(sweep.along)));
    body += with_reductions(with_row(along_.computations(sweep.along)));
    if (!stores.empty()) body += sequence(code::Barrier::kBlock, across_rows(std::move(stores)));
    return {.body = std::move(body),
            .threads = tiles_.threads,
            .blocks = count_tiles(tiles_, flat_),
            .extents = {flat_.row_count, flat_.row_length},
            .safe_overwrites =
                find_safe_overwrites(form_.cut({tiles_.width}), std::span(sweeps_.list).first(1),
                                     {.shared_accesses = flat_.crossing})};
  }

 private:
  Block find_tile() const {
    const auto known = [](const char* name, Expression value) {
      return code::Declaration{code::Declaration::Kind::kCompileTime, "int", name,
                               std::move(value)};
    };
    const Expression tiles_a_row = code::index(ceil_div(flat_.row_length, side_of(tiles_)));
    return sequence(
        known("side", side_of(tiles_)), known("width", tiles_.width),
        known("vectors_a_side", Expression("side") / "width"),
        constant("Index", "first_row", Expression("udiv")("block", tiles_a_row) * "side"),
        constant("Index", "first", Expression("umod")("block", tiles_a_row) * "side"));
  }

  Block across_rows(Block body) const {
    return sequence(
        code::Comment{"Neighbouring threads take neighbouring bands of rows."},
        for_each_slot(
            "across", "along",
            sequence(constant("Index", "row", Expression("first_row") / "width" + "across"),
                     constant("Index", "vector", Expression("first") + "along"),
                     code::only_where(is_within(tiles_.width, 1), std::move(body)))));
  }

  Block along_rows(Block body) const {
    return sequence(
        code::Comment{"Neighbouring threads take neighbouring vectors of one row."},
        for_each_slot("along", "across",
                      sequence(constant("Index", "row", Expression("first_row") + "across"),
                               constant("Index", "vector", Expression("first") / "width" + "along"),
                               code::only_where(is_within(1, tiles_.width), std::move(body)))));
  }

  // The block is one team.
  Block with_reductions(Block sweep) {
    if (!flat_.has(Instruction::Kind::kReduce)) return sweep;
    const TeamWriter team(
        form_, {.team = {tiles_.threads}, .cut = {tiles_.width}, .may_keep = false}, pointers_);
    Block before = sequence(code::TypeAlias{"Team", Expression("RowTeam").of(tiles_.threads, 1)});
    Block after;
    for (const int k : team.accumulating(sweeps_.list.front())) {
      const int partials = pointers_.add_scratch(flat_.body[k].dtype, count_tiles(tiles_, flat_));
      const code::Assignment store{pointers_.to(partials, true)["block"],
                                   team.of_row("accumulator", k)};
      before += team.declare("accumulator", k);
      after += sequence(team.combine_lanes(k),
                        code::only_where({code::equal("threadIdx.x", 0)}, sequence(store)));
    }
    return sequence(std::move(before), std::move(sweep), std::move(after));
  }

  int slots() const { return side_of(tiles_) * side_of(tiles_) / tiles_.width; }
  int held() const { return std::max(slots() / tiles_.threads, 1); }

  // Runs the body for each vector of the tile. `minor` counts the vectors of one line of it, and
  // `major` the lines.
  Block for_each_slot(const char* minor, const char* major, Block body) const {
    return code::unrolled(
        "c", held(),
        sequence(constant("int", "slot", Expression("c") * tiles_.threads + "threadIdx.x"),
                 constant("int", minor, Expression("slot") % "vectors_a_side"),
                 constant("int", major, Expression("slot") / "vectors_a_side"), std::move(body)));
  }

  // Whether a slot lies within the tensor, where `row` and `vector` count in these steps.
  code::Condition is_within(int rows_a_step, int elements_a_step) const {
    code::Condition tests;
    if (slots() < tiles_.threads) tests.push_back(Expression("slot") < slots());
    if (!exact_div(flat_.row_count, side_of(tiles_)))
      tests.push_back(Expression("row") < code::index(floor_div(flat_.row_count, rows_a_step)));
    if (!exact_div(flat_.row_length, side_of(tiles_)))
      tests.push_back(Expression("vector") <
                      code::index(floor_div(flat_.row_length, elements_a_step)));
    return tests;
  }

  const Tiles& tiles_;
  const Form& form_;
  const FlatPart& flat_;
  const Sweeps& sweeps_;
  Pointers& pointers_;
  VectorWriter across_;
  VectorWriter along_;
};

}  // namespace

Expr count_tiles(const Tiles& tiles, const FlatPart& flat) {
  return ceil_div(flat.row_count, side_of(tiles)) * ceil_div(flat.row_length, side_of(tiles));
}

int shared_bytes_in(const Tiles& tiles, const FlatPart& flat) {
  int bytes = 0;
  for (const int k : flat.crossing)
    bytes += side_of(tiles) * side_of(tiles) * bytes_of(flat.body[k].dtype);
  return bytes;
}

PartCode write_tiles(const Tiles& tiles, const Form& transposing, Pointers& pointers) {
  return TileWriter(tiles, transposing, pointers).run();
}

}  // namespace kfuse
