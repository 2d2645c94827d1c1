# pandas groups a table, and joblib shares a large array among its workers.
# needs: /usr/lib/python3/dist-packages/pandas /usr/lib/python3/dist-packages/joblib
# packages: python3-pandas python3-joblib

# --- host
cat >work.py <<'EOF'
import joblib, numpy, pandas
data = numpy.arange(4_000_000)
print(pandas.DataFrame({"key": data % 3, "n": data}).groupby("key").n.sum().to_dict())
print(joblib.Parallel(n_jobs=2)(joblib.delayed(lambda a, i: int(a[i::4].sum()))(data, i) for i in range(4)))
print(joblib.cpu_count(), joblib.cpu_count(only_physical_cores=True))
EOF
# --- run
python3 work.py
