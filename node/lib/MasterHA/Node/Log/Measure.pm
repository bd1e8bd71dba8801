package MasterHA::Node::Log::Measure;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Roughly how many bytes of log lie between two positions, from file sizes and heads.

use Exporter 'import';
use List::Util                     qw(max min sum0);
use MasterHA::Node::Log::Directory qw(binlog_files);
use MasterHA::Node::Log::RelayFiles;
use MasterHA::Node::Log::Walk qw(walk);
use MasterHA::Node::Position  qw(compare_positions log_number position_text);

our @EXPORT_OK = qw(bytes_between);

sub bytes_between ( $logs, $from, $to ) {
    my $measure = { binlog => \&_in_binlogs, relay => \&_in_relay_logs }->{ $logs->{kind} // q{} }
        // die "only binlogs and relay logs can be measured\n";
    my $bytes = $measure->( $logs, $from, $to );
    return 0 if compare_positions( $from, $to ) >= 0;
    return $from->{file} eq $to->{file} ? $to->{pos} - $from->{pos} : max( 0, $bytes );
}

sub _in_binlogs ( $logs, $from, $to ) {
    my @files = binlog_files( $logs, $from->{file} );
    die "$files[0]{dir}: ${\ position_text($from) } is not held (purged, or never written)\n"
        if !grep { $_->{name} eq $from->{file} } @files;
    my ( $first, $after ) = map { log_number( $_->{file} ) } $from, $to;
    return _size( grep { $_->{number} >= $first && $_->{number} < $after } @files ) - $from->{pos} + $to->{pos};
}

sub _in_relay_logs ( $logs, $from, $to ) {
    my $files = MasterHA::Node::Log::RelayFiles->new($logs);
    if ( !( $files->locate($from) )[1] ) {
        my $walker = walk( logs => $logs, from => $from, to => $from );
        $walker->next_stretch;
        die $walker->problem, "\n" if $walker->problem;
    }
    return _relay_bytes_before( $files, $to ) - _relay_bytes_before( $files, $from );
}

sub _relay_bytes_before ( $files, $position ) {
    my ( $index, $at_anchor ) = $files->locate($position);
    my $before = _size( map { $files->entry($_) } 0 .. ( $index // 0 ) - 1 );
    return $before if !$at_anchor;
    my ( $anchor, $size ) = ( $files->head($index)->{anchor}, _size( $files->entry($index) ) );
    return $before + $size if $files->name_in($index) ne $position->{file};
    return $before + min( $size, $anchor->{offset} + $position->{pos} - $anchor->{pos} );
}

sub _size (@files) {
    return sum0 map { -s $_->{path} || 0 } @files;
}

1;
