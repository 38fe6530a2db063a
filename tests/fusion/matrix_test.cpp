// Each graph of the matrix is one kernel, and gives what the reference gives.

#include "fusion/matrix.h"

#include "base/elements.h"
#include "fusion/fixture.h"

namespace lamina::test {
namespace {

/// `LAMINA_TEST_MATRIX=whole` takes every cell of every producer, and the convolution's in every
/// combination of spellings.
bool takes_whole_matrix() {
  return os::environment("LAMINA_TEST_MATRIX") == "whole";
}

/// Each choice starts at a random way and moves on with `turn`, so that successive turns take both
/// ways of every pair.
MatrixWriter spell(const Cell& cell, const MatrixData& data, unsigned seed, unsigned turn) {
  MatrixWriter writer([random = std::minstd_rand(seed + 1), turn](int count) mutable {
    return static_cast<int>((random() / 16 + turn) % count);
  });
  cell.write(writer, data);
  return writer;
}

/// Counts through the choices, the last one fastest.
std::vector<MatrixWriter> spell_in_every_way(const Cell& cell, const MatrixData& data) {
  struct Digit {
    int value;
    int count;
  };
  std::vector<MatrixWriter> writers;
  std::vector<Digit> digits;
  do {
    size_t place = 0;
    writers.emplace_back([&](int count) {
      digits.resize(std::max(digits.size(), place + 1), {0, count});
      return digits[place++].value;
    });
    cell.write(writers.back(), data);
    while (!digits.empty() && ++digits.back().value == digits.back().count) {
      digits.pop_back();
    }
  } while (!digits.empty());
  return writers;
}

/// The matrix's own feeds, and where those would hide the activation, an x of both signs too.
std::vector<Feeds> feeds_for(const Cell& cell, const TestModel& model) {
  std::vector<Feeds> feeds{model.feeds()};
  if (cell.combination != nullptr && cell.combination->selects) {
    feeds.push_back(model.feeds());
    feeds[1][0] = TestModel().uniform(feeds[1][0].shape(), -2, 2);
  }
  return feeds;
}

class Matrix : public OnEachTarget {
 protected:
  /// No choice has more than four ways, so four turns take each. Two targets share them.
  static std::vector<MatrixWriter> some_spellings(const Cell& cell, const MatrixData& data,
                                                  unsigned seed) {
    std::vector<MatrixWriter> spellings;
    if (GetParam().is_gpu()) {
      // The passes are the CPU's. With and without a bias, this spelling is one kernel to compile.
      return {spell(cell, data, seed / 1000, target_number())};
    }
    const unsigned first = 2 * target_number();
    for (unsigned turn = first; turn < first + (takes_whole_matrix() ? 4 : 2); ++turn) {
      spellings.push_back(spell(cell, data, seed, turn));
    }
    return spellings;
  }

  /// All spellings mean the same, so the reference runs only the first.
  static void check(const Cell& cell, const MatrixData& data,
                    const std::vector<MatrixWriter>& spellings) {
    SCOPED_TRACE(cell.name() + " of " + data.producer.name);
    const std::vector<Feeds> feeds = feeds_for(cell, spellings[0].model);
    const Session reference = spellings[0].model.load({.backend = "reference"});
    std::vector<Tensor> wanted;
    wanted.reserve(feeds.size());
    for (const Feeds& some : feeds) {
      wanted.push_back(reference.run(some)[0]);
    }
    const auto expect = [&](const MatrixWriter& writer, bool fuse) {
      std::vector<Names> steps;
      for (const std::string& type : writer.types) {
        (fuse && !steps.empty() ? steps[0] : steps.emplace_back()).push_back(type);
      }
      const Session session = writer.model.load(options(fuse));
      EXPECT_EQ(operators_by_step(session, feeds[0]), steps);
      for (size_t index = 0; index < feeds.size(); ++index) {
        EXPECT_TRUE(is_close(session.run(feeds[index])[0], wanted[index], GetParam().tolerance()))
            << testing::PrintToString(steps);
      }
    };
    for (const MatrixWriter& writer : spellings) {
      expect(writer, true);
      if (takes_whole_matrix() || &writer == &spellings.back()) {
        expect(writer, false);
      }
    }
  }

  /// Visits one cell in `stride` for each producer, and other cells for the next.
  template <class Visit>
  static void sample(const std::vector<Producer>& producers, size_t stride, const Visit& visit) {
    const std::vector<Cell> cells = all_cells();
    stride = takes_whole_matrix() ? 1 : stride;
    if (GetParam().is_gpu()) {
      // Primes, so that no stride keeps step with the matrix.
      stride = !takes_whole_gpu_grids() ? (stride == 1 ? 53 : 997) : stride == 1 ? 1 : 89;
    }
    size_t count = 7 * static_cast<size_t>(target_number());
    for (const Producer& producer : producers) {
      const MatrixData data(producer);
      for (size_t index = 0; index < cells.size() && !HasFailure(); ++index) {
        if (++count % stride == 0) {
          visit(cells[index], data, static_cast<unsigned>(1000 * index + producer.name.size()));
        }
      }
    }
  }

  static std::vector<Producer> all_producers() {
    std::vector<Producer> producers = other_producers();
    producers.push_back(convolutions().back());
    return producers;
  }
};

TEST(MatrixCells, Number324WithoutTheSwappedQuotient) {
  const auto is_counted = [](const Cell& cell) {
    return cell.combination == nullptr || !cell.combination->divides_by_u;
  };
  EXPECT_EQ(std::ranges::count_if(all_cells(), is_counted) * std::ssize(convolutions()), 324);
}

TEST(MatrixCells, HaveDataOnBothSidesOfEachBend) {
  for (const std::vector<Producer>& producers : {convolutions(), other_producers()}) {
    for (const Producer& producer : producers) {
      SCOPED_TRACE(producer.name);
      const MatrixData data(producer);
      const std::vector<double> u = to_doubles(data.u);
      const std::vector<double> x = to_doubles(data.x);
      EXPECT_THAT(std::ranges::min(u), testing::AllOf(testing::Le(-3), testing::Gt(-7)));
      EXPECT_THAT(std::ranges::max(u), testing::AllOf(testing::Ge(3), testing::Lt(7)));
      // Clip bends at -1 and 1, most others at 0, and the maximum and minimum at x.
      std::array<size_t, 4> counts{};
      for (size_t index = 0; index < u.size(); ++index) {
        ++counts[u[index] < -1 ? 0 : u[index] < 0 ? 1 : u[index] < x[index] ? 2 : 3];
      }
      EXPECT_GT(std::ranges::min(counts), u.size() / 25);
    }
  }
}

TEST_P(Matrix, EachGraphOfAConvolutionIsOneKernel) {
  sample(convolutions(), 1, [](const Cell& cell, const MatrixData& data, unsigned seed) {
    check(cell, data,
          takes_whole_matrix() ? spell_in_every_way(cell, data) : some_spellings(cell, data, seed));
  });
}

TEST_P(Matrix, SoIsEachOfAnotherProducerOrOfNone) {
  sample(other_producers(), 13, [](const Cell& cell, const MatrixData& data, unsigned seed) {
    check(cell, data, some_spellings(cell, data, seed));
  });
}

TEST_P(Matrix, AValueThatIsAskedForStaysRight) {
  sample(all_producers(), 61, [](const Cell& cell, const MatrixData& data, unsigned seed) {
    const MatrixWriter writer = spell(cell, data, seed, 0);
    const Feeds feeds = writer.model.feeds();
    const Named<Tensor> wanted =
        writer.model.load({.backend = "reference", .outputs = writer.values}).run(feeds);
    for (size_t index = 0; index + 1 < writer.values.size(); ++index) {
      Options asking = options();
      asking.outputs = {writer.values[index], writer.values.back()};
      for (const auto& [name, got] : writer.model.load(asking).run(feeds)) {
        EXPECT_TRUE(is_close(got, wanted.at(name), GetParam().tolerance()))
            << name << " in " << cell.name() << " of " << data.producer.name;
      }
    }
  });
}

TEST_P(Matrix, AValueWithAnotherReaderStaysRight) {
  sample(all_producers(), 61, [](const Cell& cell, const MatrixData& data, unsigned seed) {
    MatrixWriter writer = spell(cell, data, seed, 1);
    TestModel& m = writer.model;
    const std::string shared = writer.values[seed / 1000 % (writer.values.size() - 1)];
    const std::string read = m.node("Cast", {shared}, {{"to", int64_t{1}}});
    m.output(seed % 2 == 0 ? m.node("Neg", {read}) : m.node("Softmax", {read}));
    EXPECT_TRUE(matches_reference(m, options()))
        << shared << " in " << cell.name() << " of " << data.producer.name;
  });
}

INSTANTIATE_TEST_SUITE_P(Fusion, Matrix, testing::ValuesIn(all_targets()), target_name);
INSTANTIATE_TEST_SUITE_P(Gpu, Matrix, testing::ValuesIn(gpu_targets()), target_name);

}  // namespace
}  // namespace lamina::test
