package MasterHA::Http::Page;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA;
use MasterHA::Http::Drawing   qw(lay_out);
use MasterHA::Http::Style     qw(STYLE);
use MasterHA::Report::History qw(in_order);
use MasterHA::Report::Wording qw(needs_a_look troubled_first);
use Mojo::Util                qw(encode url_escape);
use POSIX                     qw(strftime);

our @EXPORT_OK = qw(page_part whole_page moment);

# The status page: no script, and nothing to fetch. The templates escape whatever they print.
# Links are relative, so that it works behind a proxy, under any prefix.

# Among more than FEW clusters only troubled ones are shown in full, and at most FEW of those.
use constant { FEW => 8, EVENTS_AMONG_MANY => 3 };

# One of $count clusters.
sub page_part ( $c, $status, $count ) {
    my %part = ( cluster_status => $status, slug => url_escape( encode( 'UTF-8', $status->{app} ) ) );
    return \%part if $count > FEW && !needs_a_look($status);
    my @events = in_order($status);
    my @more   = $count > 1 && @events > EVENTS_AMONG_MANY ? splice @events, EVENTS_AMONG_MANY : ();
    my $html   = $c->render_to_string(
        'cluster', %part,
        drawing => _is_flat($status) ? undef : lay_out( $status->{servers}, $status->{master} ),
        events  => \@events,
        more    => scalar @more
    );
    return { %part, html => $html };
}

sub whole_page ( $c, @parts ) {
    my %part_of = map { $_->{cluster_status} => $_ } @parts;
    @parts = @part_of{ troubled_first( map { $_->{cluster_status} } @parts ) };
    delete $_->{html} for @parts[ FEW .. $#parts ];
    return $c->render_to_string(
        'page',
        parts   => \@parts,
        root    => defined $c->stash('cluster') ? '../' : './',
        style   => STYLE,
        version => $MasterHA::VERSION
    );
}

sub moment ($epoch) {
    return strftime '%Y-%m-%d %H:%M:%S UTC', gmtime $epoch;
}

# Then the table says it all.
sub _is_flat ($status) {
    return !grep { defined $_->{source} && $_->{source} ne ( $status->{master} // q{} ) } @{ $status->{servers} };
}

1;

__DATA__

@@ page.html.ep
% use MasterHA::Http::Page qw(moment);
% use MasterHA::Report::Columns qw(cluster_table);
% use MasterHA::Report::Wording qw(needs_a_look);
% my @statuses = map { $_->{cluster_status} } @$parts;
% my $troubled = grep { needs_a_look($_) } @statuses;
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="10">
<link rel="icon" href="data:,">
<title><%= $troubled ? "($troubled) " : '' %>MasterHA<%= @$parts == 1 ? ": $statuses[0]{app}" : '' %></title>
<style><%== $style %></style>
</head>
<body>
<p id="outdated" role="alert">This page has not reloaded since <%= moment(time) %>. Do not rely on it.</p>
<header>
  <h1><a href="<%= $root %>">MasterHA</a></h1>
  <p class="quiet"><%= moment(time) %> &middot; reloads every 10 s &middot; version <%= $version %> &middot;
    <a href="<%= $root %>status">JSON</a> &middot; <a href="<%= $root %>metrics">metrics</a></p>
</header>
<main>
% if ( !@$parts ) {
<section><p>No cluster is configured.</p></section>
% }
% if ( @$parts > 1 ) {
<section id="overview">
  <h2><%= scalar @$parts %> clusters<%= $troubled ? ", $troubled to look at" : ', all ready' %></h2>
%= include 'table', table => cluster_table(@statuses), links => [ map { "clusters/$_->{slug}" } @$parts ]
</section>
% }
% for my $part ( grep { $_->{html} } @$parts ) {
<%= $part->{html} %>
% }
</main>
</body>
</html>

@@ table.html.ep
  <div class="wide"><table>
    <thead><tr><% for my $title ( @{ $table->{titles} } ) { %><th><%= $title %><% } %></thead>
% for my $number ( keys @{ $table->{rows} } ) {
%   my ( $first, @cells ) = @{ $table->{rows}[$number] };
    <tr><td class="name"><% if ($links) { %><a href="<%= $links->[$number] %>"><%= $first->{text} %></a><% } else { %><%= $first->{text} %><% } %>
%   for my $column ( keys @cells ) {
%     my ( $tone, $text ) = @{ $cells[$column] }{qw(tone text)};
      <td data-title="<%= $table->{titles}[ $column + 1 ] %>"<%== $text eq '-' ? ' class="empty"' : '' %>><span class="<%= $tone && "badge $tone" %>"><%= $text %></span>
%   }
% }
  </table></div>

@@ cluster.html.ep
% use MasterHA::Http::Page qw(moment);
% use MasterHA::Report::Columns qw(server_table);
% use MasterHA::Report::Wording qw(ages headline outlook problems protections readiness);
% my $status = $cluster_status;
% my ( $headline, $readiness, @servers ) = ( headline($status), readiness($status), @{ $status->{servers} } );
<section id="cluster-<%= $slug %>" class="cluster">
  <h2><%= $status->{app} %> <span class="badge <%= $readiness->{tone} %>"><%= $readiness->{text} %></span></h2>
  <p class="headline <%= $headline->{tone} %>"><%= $headline->{text} %></p>
  <p class="quiet"><%= join " \N{U+B7} ", $status->{status}, ages($status) %></p>
  <ul class="findings">
% for my $problem ( problems($status) ) {
    <li class="<%= $problem->{tone} %>"><b><%= $problem->{title} %></b> <%= $problem->{text} %><%= $problem->{at} ? ' (' . moment( $problem->{at} ) . ')' : '' %>
% }
  </ul>
%= include 'table', table => server_table($status), links => undef if @servers
% for my $server (@servers) {
%   for my $note ( $server->{error} // (), map { 'in a downtime until ' . moment( $_->{until} ) . ( length $_->{reason} ? " ($_->{reason})" : '' ) } $server->{downtime} // () ) {
  <p class="quiet"><%= $server->{name} %>: <%= $note %></p>
%   }
% }
%= include 'topology' if $drawing
% if ( my ( $winner, @losers ) = outlook($status) ) {
  <div class="outlook">
    <h3>If the master died now</h3>
    <p class="winner <%= $winner->{tone} %>"><%= $winner->{text} %></p>
%   for my $loser (@losers) {
    <p class="quiet"><%= $loser->{text} %></p>
%   }
    <ul class="protections">
%   for my $protection ( protections($status) ) {
      <li><span class="badge <%= $protection->{tone} %>"><%= $protection->{holds} ? 'holds' : 'missing' %></span>
        <span><b><%= $protection->{title} %>:</b> <span class="quiet"><%= $protection->{text} %></span></span>
%   }
    </ul>
  </div>
% }
  <h3>History</h3>
% for my $event (@$events) {
%= include $event->[0], $event->[0] => $event->[1]
% }
% if ($more) {
  <p><a href="clusters/<%= $slug %>"><%= $more %> more</a></p>
% } elsif ( !@$events ) {
  <p class="quiet">No failover or switchover is on record.</p>
% }
</section>

@@ topology.html.ep
% use MasterHA::Report::Columns qw(condition);
  <div class="wide"><svg viewBox="0 0 <%= $drawing->{width} %> <%= $drawing->{height} %>" width="<%= $drawing->{width} %>"
    style="min-width: <%= int 0.65 * $drawing->{width} %>px" role="group" aria-label="Topology">
% for my $link ( @{ $drawing->{links} } ) {
    <path class="<%= $link->{server}{is_receiving} ? 'flowing' : 'broken' %>" d="<%= $link->{path} %>"/>
% }
% for my $box ( @{ $drawing->{boxes} } ) {
%   my ( $server, $condition ) = ( $box->{server}, condition( $cluster_status, $box->{server} ) );
    <g class="server <%= $condition->{tone} %> <%= $server->{role} eq 'master' ? 'master' : '' %>" transform="translate(<%= $box->{x} %>,<%= $box->{y} %>)">
      <title><%= "$server->{name}: $condition->{text}" %></title>
      <rect width="<%= $box->{width} %>" height="<%= $box->{height} %>" rx="6"/>
      <text x="12" y="21" class="name"><%= $box->{name} %></text>
    </g>
% }
  </svg></div>

@@ repair.html.ep
% use MasterHA::Http::Page qw(moment);
% use MasterHA::Report::Wording qw(tone_in);
% my $has_failed = defined $repair->{error};
  <article class="repair">
    <p><b>Repair</b> of <span class="name"><%= $repair->{label} %></span>
      <span class="badge <%= $has_failed ? 'bad' : tone_in( $cluster_status, 'good' ) %>"><%= $has_failed ? 'failed' : 'completed' %></span></p>
    <p class="quiet"><%= moment( $repair->{at} ) %> &middot; <%= $repair->{text} %></p>
% if ($has_failed) {
    <ul class="findings"><li class="bad"><%= $repair->{error} %></ul>
% }
  </article>

@@ rebuild.html.ep
% use MasterHA::Http::Page qw(moment);
% use MasterHA::Report::Wording qw(rebuild_text tone_in);
  <article class="rebuild">
    <p><b>Rebuild</b> of <span class="name"><%= $rebuild->{server} %></span>
      <span class="badge <%= $rebuild->{result} eq 'failed' ? 'bad' : tone_in( $cluster_status, 'good' ) %>"><%= $rebuild->{result} %></span></p>
    <p class="quiet"><%= moment( $rebuild->{started_at} ) %> &middot; <%= rebuild_text($rebuild) %></p>
    <ul class="findings">
% for my $text ( $rebuild->{error} // () ) {
      <li class="bad"><%= $text %>
% }
% for my $path ( @{ $rebuild->{saved} } ) {
      <li class="warn">Its extra transactions are in <%= $path %>
% }
    </ul>
  </article>

@@ move.html.ep
% use List::Util qw(sum0);
% use MasterHA::Http::Page qw(moment);
% use MasterHA::Report::Wording qw(span tone_in);
% my $good = tone_in( $cluster_status, 'good' );
% my $total = sum0 map { $_->{ms} } @{ $move->{timeline} };
  <article>
    <p><b><%= ucfirst $move->{operation} %></b> from <span class="name"><%= $move->{old_master} %></span>
% if ( defined $move->{new_master} ) {
      to <span class="name"><%= $move->{new_master} %></span>
% }
      <span class="badge <%= { completed => $good, partial => 'warn' }->{ $move->{result} } // 'bad' %>"><%= $move->{result} %></span>
% if ( defined $move->{loss} ) {
      <span class="badge <%= { 'none lost' => $good, lost => 'bad' }->{ $move->{loss} } // 'warn' %>">loss verdict: <%= $move->{loss} %></span>
% }
% if ( defined $move->{is_fenced} ) {
      <span class="badge <%= $move->{is_fenced} ? $good : 'warn' %>"><%= $move->{is_fenced} ? 'fenced' : 'not fenced' %></span>
% }
    </p>
    <p class="quiet"><%= join " \N{U+B7} ", moment( $move->{started_at} ), $total ? 'took ' . span( $total / 1000 ) : (), map( { 'writes blocked for ' . span( $_ / 1000 ) } $move->{blocked_ms} // () ), map( { "cause: $_" } $move->{reason} // () ), map { "verdict: $_" } $move->{loss_reason} // () %></p>
    <ul class="findings">
% for my $text ( $move->{error} // (), map { "$_->{label} was left behind: $_->{error}" } @{ $move->{left_behind} } ) {
      <li class="bad"><%= $text %>
% }
% for my $text ( @{ $move->{notes} } ) {
      <li class="warn"><%= $text %>
% }
    </ul>
% if ($total) {
    <div class="timeline" aria-hidden="true">
%   for my $step ( @{ $move->{timeline} } ) {
%     my $name = $step->{step} =~ tr/_/ /r;
      <span style="flex-grow: <%= $step->{ms} %>" title="<%= $name %>: <%= $step->{ms} %> ms"><%= $step->{ms} > $total / 10 ? $name : '' %></span>
%   }
    </div>
    <ol class="steps">
%   for my $step ( @{ $move->{timeline} } ) {
      <li><%= $step->{step} =~ tr/_/ /r %> <b><%= sprintf '%.0f', $step->{ms} %> ms</b>
%   }
    </ol>
% }
  </article>
