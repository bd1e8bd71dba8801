package MasterHA::Node::Log::Transaction;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Collects the events of one transaction and knows which of them is the last.
# Once whole it is a stretch: { file, start, end, count, gtids, format, ranges => [ [ File, offset, length ]... ] }.

use Exporter 'import';
use MasterHA::Node::Log::Event     qw(:all);
use MasterHA::Node::Log::GtidEvent qw(gtid_of mariadb_flags transaction_length);

our @EXPORT_OK = qw(statement_of);

use constant { STANDALONE_FLAG => 1, TRANSACTIONAL_FLAG => 4 };

my %ENDS_TRANSACTION = map { $_ => 1 } XID_EVENT,   XA_PREPARE_EVENT,       TRANSACTION_PAYLOAD_EVENT;
my %IS_STATEMENT     = map { $_ => 1 } QUERY_EVENT, COMPRESSED_QUERY_EVENT, EXECUTE_LOAD_QUERY_EVENT;
my %LEADS_STATEMENT  = map { $_ => 1 } QUERY_EVENT, INTVAR_EVENT, RAND_EVENT, USER_VAR_EVENT, BEGIN_LOAD_QUERY_EVENT;

# Whether this event, coming after a whole transaction, can start the next.
sub opens_transaction ( $type, $format ) {
    return is_gtid_event($type) || !$format->always_has_gtid_events && $LEADS_STATEMENT{$type};
}

# The text of a Query event, after its fixed part, status variables and database name.
sub statement_of ( $event, $format ) {
    my $bytes = $event->{bytes};
    return q{} if length $bytes < HEADER_LENGTH + 13;
    my ( $database_length, $status_length ) = unpack 'x27 C x2 v', $bytes;
    my $start = HEADER_LENGTH + ( $event->{type} == EXECUTE_LOAD_QUERY_EVENT ? 26 : 13 );
    $start += $status_length + $database_length + 1;
    return q{} if $start > length $bytes;
    return substr $bytes, $start, $event->{length} - $start - ( $format->checksums ? CRC_LENGTH : 0 );
}

# `headless` marks the rest of a transaction whose start is not in the log.
sub new ( $class, $first, $position, $format ) {
    my $self = bless {
        file   => $position->{file},
        start  => $position->{pos},
        end    => $position->{pos},
        count  => 1,
        format => $format,
        ranges => [],
        gtids  => [ gtid_of( $first->{bytes} ) // () ],
    }, $class;
    if ( $first->{type} == MARIADB_GTID_EVENT ) {
        my $flags = mariadb_flags( $first->{bytes} );
        $self->{begun}         = !( $flags & STANDALONE_FLAG );
        $self->{transactional} = $flags & TRANSACTIONAL_FLAG ? 1 : 0;
    }
    elsif ( is_gtid_event( $first->{type} ) )               { $self->{gtid_event} = $first->{bytes} }
    elsif ( !opens_transaction( $first->{type}, $format ) ) { $self->{headless}   = $self->{begun} = 1 }
    return $self;
}

sub start ($self) { return { file => $self->{file}, pos => $self->{start} } }
sub end   ($self) { return { file => $self->{file}, pos => $self->{end} } }

# Adds an event that ends at master position $end. Returns true if that made the transaction whole.
sub add ( $self, $file, $event, $end ) {
    my $range = $self->{ranges}[-1];
    if ( $range && $range->[0] == $file && $range->[1] + $range->[2] == $event->{offset} ) {
        $range->[2] += $event->{length};
    }
    else { push @{ $self->{ranges} }, [ $file, @$event{qw(offset length)} ] }
    @$self{qw(end lacks_positions)} = ( $end, !$event->{end_log_pos} );

    my $type = $event->{type};
    return !!1             if $ENDS_TRANSACTION{$type};
    return !!0             if !$IS_STATEMENT{$type};
    return !$self->{begun} if $type != QUERY_EVENT;
    return $self->_is_last_statement( statement_of( $event, $self->{format} ) );
}

# The server writes these words itself, always the same way; users' own spelling never reaches the log.
sub _is_last_statement ( $self, $statement ) {
    return scalar $statement =~ /\A(?:COMMIT\z|ROLLBACK\z|XA COMMIT |XA ROLLBACK )/ if $self->{begun};
    $self->{begun} = $statement =~ /\A(?:BEGIN\z|XA START )/ || $self->_creates_and_selects($statement);
    return !$self->{begun};
}

# MySQL logs CREATE TABLE ... SELECT as CREATE TABLE ... START TRANSACTION, rows and a commit. A plain CREATE TABLE
# can end in a comment with the same words, so the recorded length decides.
sub _creates_and_selects ( $self, $statement ) {
    return
           $self->{gtid_event}
        && $statement =~ /\ACREATE TABLE /
        && transaction_length( $self->{gtid_event} ) > $self->{end} - $self->{start};
}

1;
