package MasterHA::Node::Log::Format;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# A format description event: who wrote the events that follow it, and whether they carry checksums.

use MasterHA::Node::Log::Event qw(:all);

use constant {
    FLAGS_OFFSET   => 17,
    CREATED_OFFSET => 71,
    TYPES_OFFSET   => 76,    # one post-header length for each event type that the server knows
    FOOTER_LENGTH  => 5,     # the checksum algorithm, and a CRC even when that is "none"

    # The smallest header events and the smallest transaction with a GTID event are longer than this together.
    TOO_SHORT_FOR_A_TRANSACTION => 150,
};

# Returns undef when the bytes are not a sound format description.
sub parse ( $class, $bytes ) {
    return undef if length $bytes < TYPES_OFFSET + INCIDENT_EVENT;
    my $self = bless { %{ parse_header($bytes) }, bytes => $bytes }, $class;
    ( my $log_version, @$self{qw(version created)}, my $header_length, my $own_length ) = unpack 'x19 v Z50 V C x14 C',
        $bytes;
    return undef if $self->{type} != FORMAT_DESCRIPTION_EVENT || $log_version != 4 || $header_length != HEADER_LENGTH;

    $self->{types}      = HEADER_LENGTH + $own_length - TYPES_OFFSET;
    $self->{has_footer} = $self->{types} > HEARTBEAT_EVENT || length $bytes != HEADER_LENGTH + $own_length;
    $self->{checksums}  = $self->{has_footer} ? ord substr $bytes, -FOOTER_LENGTH(), 1 : 0;
    return $self->_is_intact ? $self : undef;
}

sub server_id ($self) { return $self->{server_id} }
sub version   ($self) { return $self->{version} }
sub checksums ($self) { return $self->{checksums} }
sub written   ($self) { return $self->{time} }
sub in_use    ($self) { return $self->{flags} & IN_USE_FLAG }

# MySQL 5.5 does not: it would take a Rotate's CRC for the end of the file name.
sub knows_checksums ($self) { return $self->{has_footer} }

sub is_relay_log ($self) { return $self->{flags} & RELAY_LOG_FLAG }

# Only the first log that a server opens after starting has a creation time.
sub follows_restart ($self) { return $self->{created} != 0 }

sub flavor ($self) {
    return $self->{types} >= ANNOTATE_ROWS_EVENT ? 'mariadb' : 'mysql';
}

# From MySQL 5.7 and MariaDB 10.0 on, every transaction starts with a GTID event, if only an anonymous one.
sub always_has_gtid_events ($self) {
    return $self->{types} >= ( $self->flavor eq 'mariadb' ? GTID_LIST_EVENT : XA_PREPARE_EVENT );
}

# Whether events under either description read the same.
sub is_like ( $self, $other ) {
    return $self == $other || !grep { $self->{$_} ne $other->{$_} } qw(server_id version checksums);
}

# Where this event ends in the master's file.
sub end ($self) {
    return FIRST_OFFSET + length $self->{bytes};
}

# No transaction in the master's file can end at or before this position.
sub header_limit ($self) {
    return $self->end + ( $self->always_has_gtid_events ? TOO_SHORT_FOR_A_TRANSACTION : 0 );
}

# The event as a master sends it. A creation time would make the replica drop its temporary tables, and an
# end_log_pos other than 0 moves the replica's position, which is right only at the start of a file.
sub patched ( $self, $end_log_pos = 0 ) {
    my $bytes = $self->{bytes};
    substr $bytes, 13, 6, pack 'V v', $end_log_pos,
        $self->{flags} & ~( IN_USE_FLAG | ARTIFICIAL_FLAG | RELAY_LOG_FLAG );
    substr $bytes, CREATED_OFFSET, 4, pack 'V', 0;
    return $self->{has_footer} ? with_crc( substr $bytes, 0, -CRC_LENGTH() ) : $bytes;
}

# The CRC is that of the event without its in-use flag. With checksums off it may be stale, but it must not be
# the CRC of an event that had them on.
sub _is_intact ($self) {
    return !!1 if !$self->{has_footer};
    return !!0 if $self->{checksums} > 1;
    my $bytes = $self->{bytes};
    substr $bytes, FLAGS_OFFSET, 2, pack 'v', $self->{flags} & ~IN_USE_FLAG;
    substr $bytes, -FOOTER_LENGTH(), 1, "\1";
    return !has_valid_crc($bytes) == !$self->{checksums};
}

1;
