// The schedule that transposes through tiles in shared memory.
#include "compiler/schedule/vector_writer.h"
#include "compiler/schedule/work_counter.h"

namespace kfuse {
namespace {

const Form* as_transposing(const Form& form) {
  return form.rewritten("transposing", [&] { return flatten_transposing(form.part()); });
}

// Most of a tile's threads must have work, and the crossing loads must be vectors only across rows.
bool can_tile(const Tiles& tiles, const Form& transposing) {
  const FlatPart& flat = transposing.flat();
  if (std::min(estimate(flat.row_length), estimate(flat.row_count)) < side_of(tiles) / 2 ||
      !exact_div(flat.row_length, tiles.width) || !exact_div(flat.row_count, tiles.width)) {
    return false;
  }
  const VectorCode& along = transposing.cut({tiles.width}).vectors;
  const VectorCode& across = transposing.cut({tiles.width, Cut::Kind::kAcross}).vectors;
  return std::ranges::all_of(flat.crossing, [&](int load) {
    return across.is_vectorized(load) && along.placements[load].kind != Placement::kContiguous;
  });
}

// Runs the body for each vector of the tile. `minor` counts the vectors of one line of it, and
// `major` the lines.
code::Block for_each_slot(const Tiles& tiles, const char* minor, const char* major,
                          code::Block body) {
  using code::Expression;
  const int slots = side_of(tiles) * side_of(tiles) / tiles.width;
  return code::unrolled(
      "c", std::max(slots / tiles.threads, 1),
      code::sequence(code::constant("int", "slot", Expression("c") * tiles.threads + "threadIdx.x"),
                     code::constant("int", minor, Expression("slot") % "vectors_a_side"),
                     code::constant("int", major, Expression("slot") / "vectors_a_side"),
                     std::move(body)));
}

// Whether a slot lies within the tensor, where `row` and `vector` count in these steps.
code::Condition is_within(const Tiles& tiles, const FlatPart& flat, int rows_a_step,
                          int elements_a_step) {
  using code::Expression;
  const int side = side_of(tiles);
  code::Condition tests;
  if (const int slots = side * side / tiles.width; slots < tiles.threads)
    tests.push_back(Expression("slot") < slots);
  if (!exact_div(flat.row_count, side))
    tests.push_back(Expression("row") < code::index(floor_div(flat.row_count, rows_a_step)));
  if (!exact_div(flat.row_length, side))
    tests.push_back(Expression("vector") <
                    code::index(floor_div(flat.row_length, elements_a_step)));
  return tests;
}

}  // namespace

int shared_bytes_of(const Tiles& tiles, const Form& form) {
  const FlatPart& flat = as_transposing(form)->flat();
  int bytes = 0;
  for (const int load : flat.crossing)
    bytes += side_of(tiles) * side_of(tiles) * bytes_of(flat.body[load].dtype);
  return bytes;
}

Proposals propose_tiles(const Form& form, const Setting& setting) {
  const Form* transposing = is_pointwise(form.part()) ? as_transposing(form) : nullptr;
  if (transposing == nullptr) return {};
  for (const int width : {preferred_width(transposing->flat()), 1}) {
    const Tiles tiles{setting.threads, width};
    if (shared_bytes_of(tiles, form) > setting.static_shared_bytes ||
        !can_tile(tiles, *transposing))
      continue;
    if (!setting.wants_near_ties) return {tiles};
    return {tiles, Tiles{2 * tiles.threads, width}};
  }
  return {};
}

Works work_of(const Tiles& schedule, const Form& form, const Setting&) {
  const Form& transposing = *as_transposing(form);
  const FlatPart& flat = transposing.flat();
  const Sweep& sweep = transposing.sweeps(false).list.front();
  const int64_t length = likely(flat.row_length);
  const int side = side_of(schedule);
  const int vectors_a_side = side / schedule.width;
  WorkCounter counter(transposing, length);
  counter.add_along({schedule.width, Cut::Kind::kAcross}, flat.crossing, vectors_a_side);
  std::vector<int> others = sweep.before;
  std::ranges::set_difference(sweep.along, flat.crossing, std::back_inserter(others));
  counter.add_along({schedule.width}, others, kWarpSize / vectors_a_side);
  const double blocks = static_cast<double>(divide_up(likely(flat.row_count), side)) *
                        static_cast<double>(divide_up(length, side));
  Work work =
      counter.take(blocks, schedule.threads, schedule.width * transposing.sweeps(false).words, 2);
  work.shared_bytes = shared_bytes_of(schedule, form);
  return {work};
}

PartCodes code_of(const Tiles& schedule, const Form& form, Pointers& pointers) {
  using code::constant;
  using code::Expression;
  using code::sequence;
  const Form& transposing = *as_transposing(form);
  const FlatPart& flat = transposing.flat();
  const Sweeps& sweeps = transposing.sweeps(false);
  const int side = side_of(schedule);
  const int width = schedule.width;
  const VectorWriter across(transposing.cut({width, Cut::Kind::kAcross}).vectors, sweeps, pointers,
                            {});
  VectorWriter along(transposing.cut({width}).vectors, sweeps, pointers, {});

  const auto known = [](const char* name, Expression value) {
    return code::Declaration{code::Declaration::Kind::kCompileTime, "int", name, std::move(value)};
  };
  const Expression tiles_a_row = code::index(ceil_div(flat.row_length, side));
  code::Block body =
      sequence(known("side", side), known("width", width),
               known("vectors_a_side", Expression("side") / "width"),
               constant("Index", "first_row", Expression("udiv")("block", tiles_a_row) * "side"),
               constant("Index", "first", Expression("umod")("block", tiles_a_row) * "side"));
  code::Block loads;
  for (const int k : flat.crossing) {
    const std::string tile = numbered("tile", k);
    body += code::Declaration{code::Declaration::Kind::kShared,
                              Expression("Tile").of(flat.body[k].dtype, "side", "width"), tile};
    loads += code::Effect{
        Expression(tile).member("put")("along", "across", across.hoisted_expression(k))};
    along.replace_load(k, Expression(tile).member("at")(
                              width > 1 ? Expression("along") * "width" + "e" : "along", "across"));
  }
  body += code::Comment{"Neighbouring threads take neighbouring bands of rows,"};
  body += for_each_slot(
      schedule, "across", "along",
      sequence(constant("Index", "row", Expression("first_row") / "width" + "across"),
               constant("Index", "vector", Expression("first") + "along"),
               code::only_where(is_within(schedule, flat, width, 1), std::move(loads))));
  body +=
      sequence(code::Barrier::kBlock, code::Comment{"and then neighbouring vectors of one row."});
  body +=
      for_each_slot(schedule, "along", "across",
                    sequence(constant("Index", "row", Expression("first_row") + "across"),
                             constant("Index", "vector", Expression("first") / "width" + "along"),
                             code::only_where(is_within(schedule, flat, 1, width),
                                              along.whole_sweep(sweeps.list.front()))));
  return one_launch({.body = std::move(body),
                     .threads = schedule.threads,
                     .blocks = ceil_div(flat.row_count, side) * ceil_div(flat.row_length, side),
                     .extents = {flat.row_count, flat.row_length},
                     .safe_overwrites = find_safe_overwrites(transposing.cut({width}), sweeps.list,
                                                             {.shared_loads = flat.crossing})});
}

}  // namespace kfuse
