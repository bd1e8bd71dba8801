package MasterHA::Daemon::Healer::Alarms;
use MasterHA::Class;

use MasterHA::Control::Client;
use MasterHA::Error         qw(attempt error_text);
use MasterHA::Node::Clock   qw(now);
use MasterHA::State::Alarms qw(save_alarm);
use Types::Standard         qw(HashRef Maybe);

# Raises the alarms about one server: in the log, the status and report_script.

use constant REPEAT_SECONDS => 60;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id label)] );

# As Decision::Retired describes it, if the server is retired.
has entry => ( is => 'ro', isa => Maybe [HashRef] );

# By kind: { text, at }; and the arguments of save_alarm, for those that the work dir has not taken yet.
has [qw(_raised _unsaved)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub has_raised ( $self, $kind ) {
    return !!$self->_raised->{$kind};
}

sub forget ($self) {
    %{ $self->_raised } = ();
    return;
}

# A state that lasts is reported once; a server that is made writable again and again, once a minute.
sub raise ( $self, $kind, $text ) {
    my ( $cluster, $entry, $before, $is_lasting ) =
        ( $self->cluster, $self->entry, $self->_raised->{$kind}, $kind ne 'demoted' );
    return if $before && $before->{text} eq $text && ( $is_lasting || now() - $before->{at} < REPEAT_SECONDS );
    $self->_raised->{$kind} = { text => $text, at => now() };
    my ( $role, $noun ) =
         !$entry                ? ( q{},                                'server' )
        : $entry->{was_replica} ? ( ', a replica that was left behind', 'replica' )
        :                         ( ', an old master', 'old master' );
    $text = $self->log->masked( $self->label . "$role: $text" );

    $self->_unsaved->{$kind} =
        [ $is_lasting, id => $self->id, kind => $kind, move => $entry && $entry->{move}, text => $text ];
    my $is_news = 1;
    my $error   = attempt { $is_news = $self->_save($kind) };
    return if !$is_news;
    $self->log->error("ALARM: $text");
    $self->log->error( error_text($error) ) if $error;
    $self->tell_manager;
    my $result = $cluster->hooks->report(
        master  => $self->config,
        subject => $cluster->config->app . ": the $noun " . $self->label . ' needs attention',
        body    => "$text\n",
        facts   => { alarm => $kind },
    );
    return $result && !$result->is_ok && $self->log->error( 'report_script ' . $result->text );
}

# The status reads alarms from the work dir, and most are raised only once. Call this often.
sub save_the_rest ($self) {
    my @saved = grep {
        !attempt { $self->_save($_) }
    } sort keys %{ $self->_unsaved };
    return @saved && $self->tell_manager;
}

# It checks the cluster at once.
sub tell_manager ($self) {
    return MasterHA::Control::Client->new( state => $self->cluster->state )->refresh;
}

sub _save ( $self, $kind ) {
    my $is_news = save_alarm( $self->cluster->state, @{ $self->_unsaved->{$kind} } );
    delete $self->_unsaved->{$kind};
    return $is_news;
}

1;
