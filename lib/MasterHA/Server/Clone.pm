package MasterHA::Server::Clone;
use MasterHA::Class;

use MasterHA::Error          qw(attempt);
use MasterHA::Node::Clock    qw(wait_until);
use MasterHA::Node::Position qw(compare_positions log_stem);
use MasterHA::Server::Quote  qw(quote_text);

# MySQL's clone plugin on one server.

use constant KILL_SECONDS => 30;

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

sub is_installed ($self) {
    return !!$self->server->rows(
        q{SELECT 1 FROM information_schema.plugins WHERE plugin_name = 'clone' AND plugin_status = 'ACTIVE'});
}

# It is not replicated, but super_read_only forbids it.
sub install ($self) {
    $self->server->rows(q{INSTALL PLUGIN clone SONAME 'mysql_clone.so'});
    return;
}

# Into a directory, while the server goes on with the data that it has. $meanwhile may die to end it.
sub fetch ( $self, %how ) {
    my ( $server, $donor ) = ( $self->server, $how{donor} );
    $server->set_globals( clone_valid_donor_list => "$donor->{host}:$donor->{port}" );
    my $sql = sprintf 'CLONE INSTANCE FROM %s@%s:%d IDENTIFIED BY %s DATA DIRECTORY = %s%s',
        ( map { quote_text($_) } @$donor{qw(user host)} ), $donor->{port},
        ( map { quote_text($_) } $donor->{password}, $how{dir} ), $how{requires_tls} ? ' REQUIRE SSL' : q{};

    # The server does not notice that a client has gone, so the statement must be ended from another session.
    my ( $connection, $spare ) = ( $server->connection, $server->twin->connect );
    $connection->start($sql);
    my $is_done = eval { $how{meanwhile}->() until $connection->is_readable(0.02); 1 };
    return $connection->finish(0) if $is_done;
    my $error = $@;
    attempt { $spare->connect->rows( 'KILL ' . $connection->id ) };
    die $error;
}

# For one that has outlived its command. Our directories are known by $mark.
sub end_orphan ( $self, $mark ) {
    my $server = $self->server;
    my $ask    = sub () {
        map      { $_->{id} }
            grep { index( $_->{destination}, $mark ) >= 0 }
            $server->rows(
            q{SELECT pid AS id, destination AS destination FROM performance_schema.clone_status WHERE state = 'In Progress'}
            );
    };
    attempt { $server->rows("KILL $_") } for $ask->();
    return wait_until( KILL_SECONDS, sub () { !$ask->() } );
}

sub bytes_fetched ($self) {
    return 0 + $self->server->value('(SELECT COALESCE(SUM(data), 0) FROM performance_schema.clone_progress)');
}

# The rest is for a server that has been started on a clone. This is where its donor's own binlog stood.
sub donor_position ($self) {
    my ($row) =
        $self->server->rows('SELECT binlog_file AS file, binlog_position AS pos FROM performance_schema.clone_status');
    return $row && length $row->{file} ? { file => $row->{file} =~ s{.*/}{}r, pos => 0 + $row->{pos} } : undef;
}

# And where its donor's applier stood, in the binlog of that stem. The coordinator's row lags behind the workers'.
sub applied_position ( $self, $stem ) {
    my ($newest) = sort { compare_positions( $b, $a ) } map { +{ file => $_->{file}, pos => 0 + $_->{pos} } }
        grep { $_->{file} =~ /[.][0-9]+\z/ && log_stem( $_->{file} ) eq $stem } $self->server->rows( <<~'SQL' );
        SELECT master_log_name AS file, master_log_pos AS pos FROM mysql.slave_relay_log_info WHERE master_log_name IS NOT NULL
        UNION ALL SELECT master_log_name, master_log_pos FROM mysql.slave_worker_info
        SQL
    return $newest;
}

1;
