"""Jobs for HTCondor and Slurm: what they ask for, their files, and their submission."""
