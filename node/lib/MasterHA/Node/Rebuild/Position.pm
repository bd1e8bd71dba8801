package MasterHA::Node::Rebuild::Position;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util                 qw(first);
use MasterHA::Node::PrivateDir qw(read_file);

our @EXPORT_OK = qw(position_of_copy);

# Where in the master's binlog a copy stands, from the notes that its maker has left in it.

# Returns { position, gtids }; either may be undef. The donor's own position counts only if that is the master.
sub position_of_copy ( $dir, $is_from_master ) {
    my $stated = _read( $dir, 'masterha_position' );
    return _parse($stated) if defined $stated;

    my $own = _parse( _read( $dir, qw(mariadb_backup_binlog_info xtrabackup_binlog_info) ) // q{} );
    return $own if $is_from_master;

    # One statement for each channel, and a donor has only one.
    my $sources = _read( $dir, qw(mariadb_backup_slave_info xtrabackup_slave_info) ) // q{};
    my ( $file, $pos ) = $sources =~ /(?:MASTER|SOURCE)_LOG_FILE *= *'([^']+)', *\w+_LOG_POS *= *([0-9]+)/;
    return { position => $file && { file => $file, pos => 0 + $pos }, gtids => $own->{gtids} };
}

# FILE POSITION GTIDS, or either part alone. MySQL breaks a set of GTIDs into lines.
sub _parse ($text) {
    my ( $file, $pos, $gtids ) = $text =~ /\A\s*(?:(\S+[.][0-9]+)\s+([0-9]+)(?!\S))?(.*)\z/s;
    $gtids =~ s/\s+//g;
    return { position => $file && { file => $file, pos => 0 + $pos }, gtids => length $gtids ? $gtids : undef };
}

sub _read ( $dir, @names ) {
    my $path = ( first { -e } map { "$dir/$_" } @names ) // return undef;
    return read_file($path) // die "cannot read $path: $!\n";
}

1;
