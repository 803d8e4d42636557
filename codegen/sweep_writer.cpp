// Reduction k runs in totalk, and a stretch of it in runk.
#include "codegen/sweep_writer.h"

#include <algorithm>

#include "codegen/sources.h"
#include "codegen/statements.h"

namespace kfuse {
namespace {

class SweepWriter {
 public:
  SweepWriter(const ScheduledPart& part, const Names& names)
      : part_(part),
        rows_(std::get<RowSchedule>(part.schedule)),
        names_(names),
        vectors_(part.vectors, part.sweeps, names, rows_.held),
        of_row_(part.vectors.is_columnwise ? "[e]" : "") {
    const auto edges_held = rows_.passage == Passage::kStreamed ? std::nullopt : std::optional(1);
    if (part.rest) edges_.emplace(*part.rest, part.sweeps, names, edges_held, "_edge");
  }

  std::string run() {
    const int blocks = rows_.blocks_per_row;
    // A cluster's blocks are neighbours. Otherwise neighbours take neighbouring columns.
    std::string piece = fmt::format("block % {}", blocks);
    std::string row_block = blocks > 1 ? fmt::format("block / {}", blocks) : "block";
    if (blocks > 1 && rows_.is_interleaved) {
      const std::string row_blocks = names_.index(ceil_div(rows_.row_count, rows_.rows_per_block));
      piece = fmt::format("udiv(block, {})", row_blocks);
      row_block = fmt::format("umod(block, {})", row_blocks);
    }
    const std::string_view team = rows_.is_cluster()     ? "ClusterTeam"
                                  : rows_.is_interleaved ? "ColumnTeam"
                                                         : "RowTeam";
    return fill_template(
        "rows", {{"team", fmt::format("{}<{}, {}>", team, rows_.lanes,
                                      rows_.is_cluster() ? blocks : rows_.rows_per_block)},
                 {"lanes", blocks > 1 ? fmt::format("{} * Team::kLanes", blocks) : "Team::kLanes"},
                 {"lane", blocks > 1 ? piece + " * Team::kLanes + Team::lane()" : "Team::lane()"},
                 {"rows", rows_.persistent_teams > 0 ? row_after_row()
                                                     : one_row(row_block + " * Team::kRows")}});
  }

 private:
  using Kind = Instruction::Kind;
  using Passage = RowSchedule::Passage;

  std::string one_row(const std::string& first_row) {
    std::string head;
    std::string body;
    if (edges_) {
      add_line(head, "const Index head = {};", names_.index(*rows_.head));
      add_line(body, "const Index edges = has_row ? {} : 0;", names_.index(part_.rest->count));
    }
    for (const Sweep& sweep : part_.sweeps.list) body += "\n" + write(sweep);
    const std::string count = names_.index(part_.vectors.count);
    if (rows_.passage == Passage::kPiecewise) {
      body = fill_template("pieces", {{"carries", carries()}, {"vectors", count}, {"body", body}});
    }
    return fill_template(
        "row",
        {{"first_row", first_row},
         {"has_row", fills_last_block() ? "true" : "slot < " + names_.index(rows_.row_count)},
         {"head", head},
         {"vectors", count},
         {"body", body}});
  }

  std::string row_after_row() {
    std::string totals;
    for (const int store : part_.sweeps.after_rows) {
      const int k = at(store).operands[0];
      const int width = part_.vectors.width;
      add_line(totals, "auto v{} = filled<{}>({});", k, rows_.held,
               width > 1 ? fmt::format("filled<{}>({})", width, identity(k)) : identity(k));
    }
    return fill_template(
        "persistent", {{"totals", totals},
                       {"rows", names_.index(rows_.row_count)},
                       {"teams", fmt::to_string(rows_.persistent_teams)},
                       {"row", one_row("first_row")},
                       {"vectors", names_.index(part_.vectors.count)},
                       {"stores", for_each_held(vectors_.computations(part_.sweeps.after_rows))}});
  }

  std::string write(const Sweep& sweep) {
    const bool is_last = &sweep == &part_.sweeps.list.back();
    std::string text;
    // The peers have read this block's totals, so it may end.
    if (is_last && rows_.is_cluster()) text += "cluster_barrier();\n";
    text += vectors_.once_a_row(sweep.before, "has_row && lane == 0");
    if (sweep.along.empty()) return text;
    const std::vector<int> reductions = all(Kind::kReduce, sweep);
    for (const int k : reductions) text += declare_total("total", k);
    if (rows_.partials > 0 && !is_last) {
      text += read_partials(reductions);
    } else {
      text += rows_.passage == Passage::kStreamed ? streamed(sweep) : resident(sweep);
    }
    for (const int k : reductions) text += finish(k, rows_.partials > 0 && is_last);
    for (const int k : all(Kind::kScan, sweep)) {
      const int width = part_.vectors.width;
      add_line(text, "scan_piece<Team, {1}>(v{0}{2}, carry{0}, {3}, {4});", k, width,
               width > 1 ? "[0]" : "", identity(k), combiner(k));
    }
    return text;
  }

  // All the loads come first, so that they are in flight together.
  std::string resident(const Sweep& sweep) const {
    std::string text = vectors_.declarations(sweep.along);
    if (edges_) text += edges_->declarations(sweep.along) + for_edge(edges_->loads(sweep.along));
    text += for_each_held(vectors_.loads(sweep.along));
    // Four totals side by side wait less for each other than one does, and round less.
    if (rows_.held >= 8 && !part_.vectors.is_columnwise) {
      std::string ending;
      for (const int k : all(Kind::kReduce, sweep)) {
        add_line(text, "auto run{0} = filled<4>(total{0});", k);
        add_line(ending, "total{0} = {1}({1}(run{0}[0], run{0}[1]), {1}(run{0}[2], run{0}[3]));", k,
                 function(k));
      }
      text += for_each_held(vectors_.computations(sweep.along, "run{}[c % 4]")) + ending;
    } else {
      text += for_each_held(vectors_.computations(sweep.along));
    }
    if (edges_) text += for_edge(edges_->computations(sweep.along));
    return text;
  }

  std::string streamed(const Sweep& sweep) {
    std::string begin_run;
    std::string end_run;
    for (const int k : all(Kind::kReduce, sweep)) {
      begin_run += declare_total("run", k);
      add_line(end_run, "total{0}{1} = {2}(total{0}{1}, run{0}{1});", k, of_row_, function(k));
    }
    const std::string body = vectors_.declarations(sweep.along) +
                             for_each_held(vectors_.loads(sweep.along, already_run_)) +
                             for_each_held(vectors_.stashes(sweep.along, already_run_) +
                                           vectors_.computations(sweep.along, "run{}"));
    std::string text = fill_template("streamed_loop", {{"run", fmt::to_string(kRunVectors)},
                                                       {"begin_run", begin_run},
                                                       {"held", fmt::to_string(rows_.held)},
                                                       {"body", body},
                                                       {"end_run", for_each_row(end_run)}});
    if (edges_) text += for_edge(edges_->loads(sweep.along) + edges_->computations(sweep.along));
    already_run_.insert(already_run_.end(), sweep.along.begin(), sweep.along.end());
    return text;
  }

  std::string read_partials(std::span<const int> reductions) const {
    std::string body;
    for (const int k : reductions) {
      add_line(body, "total{0}{1} = {2}(total{0}{1}, {3});", k, of_row_, function(k),
               partial(k, "piece", "const "));
    }
    return fill_template(
        "partials", {{"partials", fmt::to_string(rows_.partials)}, {"body", for_each_row(body)}});
  }

  // Combines the lanes' totals, into the reduction's value or into this block's partial total.
  std::string finish(int k, bool is_partial) const {
    std::string text;
    add_line(text, "total{0}{1} = Team::combine(total{0}{1}, {2});", k, of_row_, combiner(k));
    std::string result = fmt::format("total{}{}", k, of_row_);
    if (is_online(k)) {
      const bool counts = at(k).total == Instruction::Total::kPlainMean;
      result += fmt::format(".result({})", counts ? names_.index(at(k).index) : "");
    }
    if (is_partial) {
      add_line(text, "if (has_row && Team::lane() == 0) {} = total{}{};",
               partial(k, "lane / Team::kLanes", ""), k, of_row_);
      return for_each_row(text);
    }
    if (!part_.vectors.is_columnwise)
      return text + fmt::format("const {} v{} = {};\n", type(k), k, result);
    add_line(text, "v{}[e] = {};", k, result);
    return fmt::format("{} v{}[{}];\n", type(k), k, part_.vectors.width) + for_each_row(text);
  }

  // Neighbouring threads' partial totals are neighbours.
  std::string partial(int k, std::string_view piece, std::string_view qualifier) const {
    std::string buffer = names_.buffer(at(k).buffer);
    if (is_online(k))
      buffer = fmt::format("reinterpret_cast<{}{}*>({})", qualifier, state_type(k), buffer);
    if (!rows_.is_interleaved)
      return fmt::format("{}[{} * row + {}]", buffer, rows_.partials, piece);
    const std::string band = fmt::format("{} * ({}) + row", piece, names_.index(rows_.row_count));
    if (!part_.vectors.is_columnwise) return fmt::format("{}[{}]", buffer, band);
    return fmt::format("{}[({}) * {} + e]", buffer, band, part_.vectors.width);
  }

  std::string declare_total(std::string_view name, int k) const {
    if (!part_.vectors.is_columnwise)
      return fmt::format("{} {}{} = {};\n", state_type(k), name, k, identity(k));
    return fmt::format("auto {}{} = filled<{}>({});\n", name, k, part_.vectors.width, identity(k));
  }

  // A float32 sum is carried in float64, so that its error does not grow with the pieces.
  std::string carries() const {
    std::string text;
    for (const Sweep& sweep : part_.sweeps.list) {
      for (const int k : all(Kind::kScan, sweep)) {
        const bool is_widened = at(k).dtype == DType::kF32 && at(k).primitive == Primitive::kAdd;
        add_line(text, "{} carry{} = {};", is_widened ? "f64" : type(k), k, identity(k));
      }
    }
    return text;
  }

  std::string for_each_held(const std::string& body) const {
    if (body.empty()) return body;
    const std::string_view first = rows_.passage == Passage::kResident   ? "lane"
                                   : rows_.passage == Passage::kStreamed ? "first"
                                                                         : "first + lane";
    const bool is_full = rows_.passage == Passage::kResident && fills_last_block() &&
                         part_.vectors.count == rows_.held * rows_.lanes * rows_.blocks_per_row;
    return fill_template("held_loop",
                         {{"held", fmt::to_string(rows_.held)},
                          {"first", first},
                          {"body", only_where(is_full ? "" : "vector < vectors", body)}});
  }

  bool fills_last_block() const {
    return exact_div(rows_.row_count, rows_.rows_per_block).has_value();
  }

  // Of a band.
  std::string for_each_row(const std::string& body) const {
    return part_.vectors.is_columnwise ? vectors_.for_each_element(body) : body;
  }

  static std::string for_edge(const std::string& body) {
    return body.empty() ? body : fill_template("edges", {{"body", body}});
  }

  std::vector<int> all(Kind kind, const Sweep& sweep) const {
    std::vector<int> found;
    std::ranges::copy_if(sweep.along, std::back_inserter(found),
                         [&](int k) { return at(k).kind == kind; });
    return found;
  }

  const Instruction& at(int k) const { return part_.vectors.body[k]; }
  std::string_view type(int k) const { return name_of(at(k).dtype); }
  bool is_online(int k) const { return at(k).total != Instruction::Total::kCombined; }

  std::string state_type(int k) const {
    switch (at(k).total) {
      case Instruction::Total::kCombined: break;
      case Instruction::Total::kPlainMean: return fmt::format("Mean<{}>", type(k));
      case Instruction::Total::kExponentials: return "Exponentials";
      case Instruction::Total::kSquares: return "Moments<true>";
      case Instruction::Total::kMean: return "Moments<false>";
    }
    return std::string(type(k));
  }
  std::string function(int k) const {
    return is_online(k) ? state_type(k) + "::merge" : std::string(info(at(k).primitive).name);
  }
  std::string identity(int k) const {
    return is_online(k) ? state_type(k) + "::empty()"
                        : spell_literal(identity_of(at(k).primitive, at(k).dtype));
  }
  std::string combiner(int k) const {
    const std::string result = is_online(k) ? function(k) + "(a, b)"
                                            : spell_call(at(k).primitive, at(k).dtype,
                                                         std::array<std::string, 2>{"a", "b"});
    return fmt::format("[]({0} a, {0} b) {{ return {1}; }}", state_type(k), result);
  }

  const ScheduledPart& part_;
  const RowSchedule& rows_;
  const Names& names_;
  StatementWriter vectors_;
  std::optional<StatementWriter> edges_;
  std::string_view of_row_;       // Picks one row's total from a band's.
  std::vector<int> already_run_;  // By the streamed sweeps so far.
};

}  // namespace

std::string write_rows(const ScheduledPart& part, const Names& names) {
  return SweepWriter(part, names).run();
}

}  // namespace kfuse
