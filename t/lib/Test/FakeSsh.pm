package Test::FakeSsh;
use v5.26;
use warnings;

use Exporter 'import';
use File::Temp qw(tempdir);

our @EXPORT_OK = qw(fake_ssh ssh_config);

# Writes an `ssh` that runs the command on this machine, and returns its directory, for PATH.
# It appends its arguments to DIRECTORY/calls, and first runs the shell code in $ENV{FAKE_SSH_BEFORE}, with $host set.
sub fake_ssh {
    my $directory = tempdir( CLEANUP => 1 );
    open my $script, '>', "$directory/ssh" or die "ssh: $!";
    print {$script} <<"SH";
#!/bin/sh
[ "\$1" != -G ] || exit
echo "\$*" >> $directory/calls
while [ "\$1" != -- ]; do shift; done
host=\$2
eval "\$FAKE_SSH_BEFORE"
exec \${FAKE_SSH_SHELL:-/bin/sh} -c "\$3"
SH
    close $script or die "ssh: $!";
    chmod 0755, "$directory/ssh";
    symlink $^X, "$directory/perl";
    return $directory;
}

# The part of a server's config that a Host reads.
sub ssh_config {
    my (%settings) = @_;
    require MasterHA::Host::Address;
    return MasterHA::Host::Address->new( ssh_host => 'db1.example', ssh_user => 'dba', %settings );
}

1;
