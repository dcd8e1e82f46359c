/* How long each rank waited for others to come, in MPI's blocking collectives and in NCCL's.

   A rank that needs all members has waited for the last, and one that needs the root for the root,
   whatever the clocks say. Any other has waited for the last member that came before it left. A
   running maximum finds that one without pairing all ranks. */
WITH parts AS (
    SELECT
        *,
        CASE
            WHEN name LIKE '%cast%' OR name LIKE 'MPI_Scatter%' OR name LIKE 'ncclScatter%'
                THEN 'root'
            WHEN rank <> root OR name LIKE '%Scan%' OR name LIKE '%Exscan%' OR name LIKE '%Neighbor%'
                THEN 'nobody'
            ELSE 'all'
        END AS needs
    FROM collectives
    WHERE start_ns IS NOT NULL AND end_ns IS NOT NULL
        AND substr(name, 1, 5) <> 'MPI_I' AND name NOT LIKE '%idup%' AND name NOT LIKE '%init%'
), moments AS (
    SELECT *, start_ns AS moment, 0 AS is_end FROM parts
    UNION ALL
    SELECT *, end_ns AS moment, 1 AS is_end FROM parts
), arrivals AS (
    SELECT
        *,
        max(start_ns) OVER meeting AS last_came,
        max(CASE WHEN rank = root THEN start_ns END) OVER meeting AS root_came,
        max(start_ns) OVER (
            PARTITION BY communicator, sequence ORDER BY moment, is_end ROWS UNBOUNDED PRECEDING
        ) AS latest_so_far
    FROM moments
    WINDOW meeting AS (PARTITION BY communicator, sequence)
), waits AS (
    SELECT
        rank, name, start_ns, end_ns,
        CASE
            WHEN needs = 'all' THEN last_came
            WHEN needs = 'root' AND root_came > start_ns THEN root_came
            ELSE latest_so_far
        END AS relief
    FROM arrivals
    WHERE is_end = 1
)
SELECT
    rank,
    name,
    count(*) AS count,
    sum(CASE WHEN relief < end_ns THEN relief ELSE end_ns END - start_ns) AS waiting_ns
FROM waits
GROUP BY rank, name
ORDER BY rank, name
