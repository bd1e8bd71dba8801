package MasterHA::Server::Binlog;
use MasterHA::Class;

use List::Util               qw(any);
use MasterHA::Error          qw(error_kind);
use MasterHA::Node::Position qw(compare_positions log_number);
use MasterHA::Server::AtOnce qw(at_once);
use MasterHA::Server::Quote  qw(quote_text);

# A live server's binary log, as SQL shows it.

use constant { PAGE_EVENTS => 1000, MAX_PAGES => 200 };

my %IS_HOUSEKEEPING =
    map { $_ => 1 } qw(Format_desc Previous_gtids Gtid_list Binlog_checkpoint Start_encryption Rotate Stop);

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# { position, gtids }, the second as text.
sub end ($self) {
    my $server = $self->server;
    my ( $end, $gtids ) =
        $server->dialect->is_mariadb
        ? at_once( sub () { $server->binlog_end }, sub () { $server->value('@@GLOBAL.gtid_binlog_pos') } )
        : $server->binlog_end;
    return { %$end, gtids => ( $gtids // $end->{gtids} // q{} ) =~ s/\s//gr };
}

# MariaDB only: the position from which it would serve a replica that holds just what it holds.
sub current_gtids ($self) {
    return $self->server->value('@@GLOBAL.gtid_current_pos');
}

# The position at which each file ends, oldest first.
sub file_ends ($self) {
    return if !$self->server->is_on('log_bin');
    return map { +{ file => $_->{Log_name}, pos => 0 + $_->{File_size} } } $self->server->rows('SHOW BINARY LOGS');
}

# The GTIDs from before its oldest file, as text. On MariaDB, the last of each domain and server.
sub purged ($self) {
    my $server = $self->server;
    return $server->purged_gtids->text if !$server->dialect->is_mariadb;
    return join ',', map { $_->{Info} =~ tr/[]//dr }
        grep { $_->{Event_type} eq 'Gtid_list' } $server->rows('SHOW BINLOG EVENTS LIMIT 3');
}

# Afterwards no crash can take from InnoDB what the binlog has now.
sub sync_tables ($self) {
    $self->server->rows('FLUSH NO_WRITE_TO_BINLOG ENGINE LOGS');
    return;
}

# The time that an event would get now.
sub clock ($self) {
    return 0 + $self->server->value('UNIX_TIMESTAMP()');
}

# Has it logged a transaction past that position? Undef if that cannot be found out. Takes the position at which it
# ends, if that has just been read.
sub has_writes_since ( $self, $position, @end ) {
    return $self->_finds( $position, sub ($) { 1 }, @end );
}

# The same, without what it has replicated.
sub has_own_writes_since ( $self, $position, @end ) {
    my $own = $self->server->server_id;
    return $self->_finds( $position, sub ($event) { $event->{Server_id} == $own }, @end );
}

# Between two positions, and with any other server id than that.
sub has_writes_of_others ( $self, $server_id, $from, $to ) {
    return $self->_finds( $from, sub ($event) { $event->{Server_id} != $server_id }, $to );
}

sub _finds ( $self, $position, $counts, $to = $self->server->binlog_position ) {
    my $order = compare_positions( $to, $position );
    return 0     if $order == 0;
    return undef if $order < 0;
    my $found = eval { $self->_search( $position, $to, $counts ) };
    die $@ if $@ && error_kind($@) ne 'sql';
    return $found;
}

sub _search ( $self, $position, $to, $counts ) {
    my ( $first, $final ) = map { log_number( $_->{file} ) } $position, $to;
    my @files = grep { log_number($_) >= $first && log_number($_) <= $final }
        map { $_->{Log_name} } $self->server->rows('SHOW BINARY LOGS');
    return undef if !@files || $files[0] ne $position->{file};
    my $offset = $position->{pos};
    for ( 1 .. MAX_PAGES ) {
        my @events = $self->server->rows(
            sprintf 'SHOW BINLOG EVENTS IN %s FROM %d LIMIT %d',
            quote_text( $files[0] ),
            $offset, PAGE_EVENTS
        );
        @events = grep { $_->{Pos} < $to->{pos} } @events if $files[0] eq $to->{file};
        return 1 if any { !$IS_HOUSEKEEPING{ $_->{Event_type} } && $counts->($_) } @events;
        if ( @events == PAGE_EVENTS ) { $offset = $events[-1]{Pos}; next }
        ( undef, @files ) = @files;
        return 0 if !@files;
        $offset = 4;
    }
    return undef;
}

1;
