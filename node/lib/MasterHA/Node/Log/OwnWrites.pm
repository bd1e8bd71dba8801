package MasterHA::Node::Log::OwnWrites;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Picks the transactions that began on one server, where there are no GTIDs to tell.

use List::Util                     qw(first);
use MasterHA::Node::Log::Directory qw(binlog_files);
use MasterHA::Node::Log::Event     qw(FIRST_OFFSET);
use MasterHA::Node::Position       qw(compare_positions log_number);

# Takes server_id and, both optional: since (a time on this host's clock) and after (a position).
sub new ( $class, $writer ) {
    return bless { %$writer, since => $writer->{since} // 0 }, $class;
}

# The start of the oldest binlog that can hold one.
sub first_position ( $self, $logs ) {
    my @files  = binlog_files($logs);
    my $number = $self->{after} ? log_number( $self->{after}{file} ) : 0;
    my $file   = first { $_->{number} >= $number && ( ( stat $_->{path} )[9] // 0 ) >= $self->{since} } @files;
    return { file => ( $file // $files[-1] )->{name}, pos => FIRST_OFFSET };
}

sub includes ( $self, $transaction ) {
    my $start = { file => $transaction->{file}, pos => $transaction->{start} };
    return !!0 if $self->{after} && compare_positions( $start, $self->{after} ) < 0;
    my ( $file, $offset ) = @{ $transaction->{ranges}[0] };
    my $header = $file->header_at($offset);
    return $header->{server_id} == $self->{server_id} && $header->{time} >= $self->{since};
}

1;
