"""Reads the recording of `job.py` on 2 ranks, which the Rust tests make: check.py RECORDING."""

import sys
import unittest
from collections import Counter

import rankscope
from job import ODD_NAMES

recording = rankscope.open(sys.argv.pop())
report = recording.report()


class Package(unittest.TestCase):
    def test_annotations_reach_the_report(self):
        tree = {"/".join(row["path"]): row["count"] for row in report["region_tree"]}
        self.assertEqual(tree, {"load": 6, "load/parse": 6, "reduce": 6})
        self.assertEqual([row["last"] for row in report["user_counters"]], [4, 4])
        self.assertEqual([row["step"] for row in report["steps"]], [0, 1])
        self.assertEqual(recording.status()["verdict"], "finished")

    def test_annotations_do_nothing_unrecorded(self):
        self.assertFalse(rankscope.is_recorded())
        self.assertEqual(rankscope.region("x")(lambda value: value + 1)(1), 2)

    def test_calls_add_up_to_the_report(self):
        counted = Counter()
        for row in recording.table("calls"):
            for figure in ["count", "time_ns"]:
                counted[row["rank"], row["name"], figure] += row[figure]
        rows = [(row, figure) for row in report["calls"] for figure in ["count", "time_ns"]]
        self.assertEqual(counted, {(row["rank"], row["name"], it): row[it] for row, it in rows})
        self.assertNotIn("MPI_Barrier", recording.table("collectives").to_polars()["name"])

    def test_messages_have_both_ends(self):
        for table in ["messages", "receives"]:
            rows = [row for row in recording.table(table, ranks="1") if row["tag"] == 4]
            self.assertEqual([(row["peer"], row["bytes"]) for row in rows], [(0, 10)] * 3)

    def test_every_table_reads_alike_in_three_ways(self):
        for name in "ranks calls collectives kernels regions marks steps metrics".split():
            table = recording.table(name)
            pandas = table.to_pandas().astype(object)
            self.assertEqual(list(table), pandas.where(pandas.notna(), None).to_dict("records"))
            self.assertEqual(list(table), table.to_polars().to_dicts())
        marks = [row["name"] for row in recording.table("marks")]
        self.assertEqual(marks[-len(ODD_NAMES) :], ODD_NAMES)
        self.assertEqual(list(recording.table("marks", start=1000)), [])

    def test_runs_are_compared(self):
        self.assertEqual(recording.diff(recording)["change_percent"], 0)
        with self.assertRaisesRegex(rankscope.Error, "two sizes"):
            rankscope.scaling(recording, recording, weak=True)

    def test_mistakes_are_explained(self):
        self.assertRaisesRegex(rankscope.Error, "not a recording", rankscope.open, "/")
        self.assertRaisesRegex(rankscope.Error, "cals", recording.table, "cals")
        self.assertRaisesRegex(TypeError, "yields", rankscope.region, lambda: (yield))


unittest.main()
