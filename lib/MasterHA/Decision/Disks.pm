package MasterHA::Decision::Disks;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(first uniq);

our @EXPORT_OK = qw(full_disk log_directories);

# A mysqld whose disk is full waits for room, and mostly does not say so. Its host does.

# Some file systems refuse writes while they still show a few blocks.
use constant FULL_BYTES => 128 * 1024;

sub log_directories ($snapshot) {
    return uniq map { $_->[1] } _places($snapshot);
}

# Takes the free bytes by directory. Returns words such as "the disk of its binlog (/var/log/mysql)", or undef.
sub full_disk ( $snapshot, $free_bytes ) {
    my $full = first { ( $free_bytes->{ $_->[1] } // FULL_BYTES ) < FULL_BYTES } _places($snapshot);
    return $full && "the disk of its $full->[0] ($full->[1])";
}

sub _places ($snapshot) {
    return [ binlog => $snapshot->binlog_dir ], [ 'relay log' => $snapshot->relay_dir ],
        [ data => $snapshot->variable('datadir') =~ s{(?<=.)/+\z}{}r ];
}

1;
